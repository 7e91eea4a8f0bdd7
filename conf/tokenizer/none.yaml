# No labels, so rows need no transcripts: for self-supervised training.
_target_: asrdata.text.none.NoTokenizer
