# One device.
devices: 1
