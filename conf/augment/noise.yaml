# Noise from augment.noise, or else generated.
_target_: asrdata.augment.Augment
use_noise: true
