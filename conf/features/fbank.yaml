# Kaldi's log mel filterbank.
_target_: asrdata.features.Fbank
