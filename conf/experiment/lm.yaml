# @package _global_
# A subword language model: on the demo's transcripts, or on the text named in corpus.train.
defaults:
  - override /data: text
  - override /tokenizer: subword
batching:
  max_batch_tokens: 1000
trainer:
  max_epochs: 2
