# The features that the model recipe.pretrained takes.
_target_: model
normalize: model
sample_rate: model
