# How Hydra runs asrdata's jobs.
hydra:
  job:
    name: asrdata
    chdir: false
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
    subdir: ${hydra.job.num}
  callbacks:
    sweep_table:
      _target_: asrdata.cli.SweepTable
  help:
    header: |
      asrdata turns a speech corpus and a few overrides into a LightningDataModule, and trains on it.
      With no override it trains on the embedded demo. Every key is explained in asrdata/conf/config.yaml.
