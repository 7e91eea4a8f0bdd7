# @package _global_
# Sentences for language models, from a corpus's transcripts or from text files.
defaults:
  - override /recipe: lm
data:
  _target_: asrdata.datamodules.TextDataModule
batching:
  max_batch_tokens: 2000
