# One id per word.
_target_: asrdata.text.WordTokenizer
