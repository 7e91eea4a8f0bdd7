# TensorBoard, from the extra asrdata[tensorboard]. Add any other of its arguments with +logger.NAME=VALUE.
_target_: pytorch_lightning.loggers.TensorBoardLogger
save_dir: null # null is the job's folder; in another, each job makes a folder of its own
default_hp_metric: false
