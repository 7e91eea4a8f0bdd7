# No masks and no change of speed.
_target_: asrdata.augment.Augment
use_masks: false
use_speed: false
