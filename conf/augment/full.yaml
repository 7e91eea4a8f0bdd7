# Masks and speed perturbation.
_target_: asrdata.augment.Augment
use_masks: true
use_speed: true
