# One id per word, plus a begin and an end tag for each slot.
_target_: asrdata.text.WordSlotTokenizer
