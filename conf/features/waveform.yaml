# The samples themselves, in [-1, 1].
_target_: asrdata.features.Waveform
normalize: none
