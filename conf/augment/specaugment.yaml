# Time and frequency masks.
_target_: asrdata.augment.Augment
use_masks: true
use_speed: false
