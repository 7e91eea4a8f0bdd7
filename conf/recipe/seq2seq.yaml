# A pretrained Hugging Face encoder-decoder, such as Moonshine or Speech2Text, scored by generation.
defaults:
  - pretrained
  - _self_
_target_: asrdata.recipes.seq2seq.Seq2Seq
freeze_encoder: false # train the decoder alone
beams: 1 # hypotheses kept while generating; 1 is greedy
