# Each split is a lhotse cuts manifest.
_target_: asrdata.corpora.LhotseCuts
root: .
