# Score the checkpoint at ckpt_path, or a pretrained recipe as it is.
_target_: asrdata.tasks.evaluate.Evaluate
