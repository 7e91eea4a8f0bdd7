# Weights & Biases, from the extra asrdata[wandb]. Add any argument of wandb.init with +logger.NAME=VALUE.
_target_: pytorch_lightning.loggers.WandbLogger
project: ${oc.env:WANDB_PROJECT,asrdata}
entity: null # the team or user
name: null # of the run; null is made from the job's folder
group: null # of runs, such as a sweep's
save_dir: null # null is the job's folder
offline: false # true only writes files, for `wandb sync`
