# A small LSTM language model, scored by perplexity.
_target_: asrdata.recipes.lm.LanguageModel
width: 256
layers: 1
