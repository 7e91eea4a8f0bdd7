# Speed perturbation.
_target_: asrdata.augment.Augment
use_masks: false
use_speed: true
