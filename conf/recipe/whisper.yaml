# Any Whisper checkpoint, scored by generation. experiment=whisper chooses the tokenizer and features that go with it.
defaults:
  - seq2seq
  - _self_
_target_: asrdata.recipes.whisper.Whisper
pretrained: openai/whisper-tiny # path or name: the Whisper model
