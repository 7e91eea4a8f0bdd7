# One id per character.
_target_: asrdata.text.CharacterTokenizer
