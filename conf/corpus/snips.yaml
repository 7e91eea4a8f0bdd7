# SNIPS as SUPERB lays it out.
_target_: asrdata.corpora.Snips
train: [train]
dev: [valid]
test: [test]
