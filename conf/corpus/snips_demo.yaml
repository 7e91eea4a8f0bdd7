# Embedded synthetic speech in the SNIPS layout.
_target_: asrdata.corpora.SnipsDemo
train: [train]
dev: [valid]
test: [test]
