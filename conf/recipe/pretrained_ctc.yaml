# A pretrained Hugging Face CTC model, such as wav2vec2, Parakeet or w2v-BERT.
defaults:
  - pretrained
  - _self_
_target_: asrdata.recipes.pretrained_ctc.PretrainedCtc
warmup_fraction: 0.15 # of the run
