# The log power of each FFT bin.
_target_: asrdata.features.Spectrogram
