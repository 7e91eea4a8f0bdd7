# @package _global_
# Slot filling on the embedded synthetic speech, with no download.
defaults:
  - override /corpus: snips_demo
  - override /tokenizer: character_slot
  - override /recipe: slot_filling
