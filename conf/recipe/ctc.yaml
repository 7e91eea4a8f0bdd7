# A small convolutional CTC model, scored by WER and CER.
_target_: asrdata.recipes.ctc.Ctc
