# @package _global_
# Stereo image pairs.
defaults:
  - override /corpus: paired_mat
  - override /batching: random
  - override /store: lmdb
  - override /recipe: paired
data:
  _target_: asrdata.datamodules.PairedDataModule
batching:
  max_rows: ${.batch_size}
