# One process per device. For every GPU, set trainer.devices=-1.
strategy: ddp
devices: 2
