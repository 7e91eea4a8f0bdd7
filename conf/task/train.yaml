# Train a recipe, then score the best checkpoint on the dev and test splits.
_target_: asrdata.tasks.train.Train
