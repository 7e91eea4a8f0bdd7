# Speed, reverberation, noise, a telephone channel, gain and masks. It works without augment.noise and augment.rirs.
_target_: asrdata.augment.Augment
use_masks: true
use_speed: true
use_reverb: true
use_noise: true
reverb_probability: 0.3
noise_probability: 0.5
narrowband_probability: 0.15
gain_probability: 0.5
