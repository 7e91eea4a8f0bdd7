# A pretrained Hugging Face CTC model over waveforms.
_target_: asrdata.recipes.pretrained_ctc.PretrainedCtc
learning_rate: 1.0e-5
