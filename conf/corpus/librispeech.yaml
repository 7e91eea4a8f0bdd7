# The official layout, with the root at or just above LibriSpeech/.
_target_: asrdata.corpora.LibriSpeech
train: [train-clean-100]
dev: [dev-clean]
test: [test-clean]
