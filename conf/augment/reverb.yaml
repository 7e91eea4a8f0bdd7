# Reverberation by the impulse responses in augment.rirs, or else by synthetic ones.
_target_: asrdata.augment.Augment
use_reverb: true
