# One id per character, plus a begin and an end tag for each slot.
_target_: asrdata.text.CharacterSlotTokenizer
