# Embedded synthetic speech in the LibriSpeech layout.
_target_: asrdata.corpora.Demo
train: [train]
dev: [dev]
test: [test]
