# Each split is a Kaldi data folder.
_target_: asrdata.corpora.KaldiData
root: .
