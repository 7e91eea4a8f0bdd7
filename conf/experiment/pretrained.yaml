# @package _global_
# Evaluate or fine-tune the Hugging Face model recipe.pretrained, of any family. Needs the transformers extra.
# A key with the value "model" is set by the model's config.
defaults:
  - override /tokenizer: huggingface
  - override /features: pretrained
  - override /recipe: pretrained
tokenizer:
  timestamps: model
  max_unknown_letters: 0.005
batching:
  pack: model
  unpacked_fraction: model
  max_batch_seconds: 30 # raise it on a GPU
  eval_batch_size: model
scoring:
  normalizer: plain # case and punctuation are no errors
trainer:
  max_epochs: 2
  gradient_clip_val: 1.0
