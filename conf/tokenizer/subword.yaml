# SentencePiece subwords.
_target_: asrdata.text.SubwordTokenizer
