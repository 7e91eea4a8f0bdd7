# train_left<N>.mat and train_right<N>.mat, split by file. For data=paired.
_target_: asrdata.corpora.PairedMat
train: [train]
dev: [dev]
