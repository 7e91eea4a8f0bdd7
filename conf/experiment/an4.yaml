# @package _global_
# Real speech in about ten minutes on two cores. Needs corpus.root.
defaults:
  - override /corpus: an4
  - override /tokenizer: word # AN4 has about 100 words, and half the errors of characters were misspellings
  - override /augment: full
features:
  num_bins: 40
augment:
  freq_mask_bins: 7
  time_masks: 3
  time_mask_frames: 15
  speeds: [0.85, 0.92, 1.0, 1.08, 1.15]
  speed_method: stretch
batching:
  max_batch_seconds: 45
  jitter_stdev: 0.25
recipe:
  width: 192
  layers: 6
  subsampling: 4
  kernel_frames: 7
  dropout: 0.15
  weight_decay: 0.1
trainer:
  max_epochs: 85
  check_val_every_n_epoch: 5
