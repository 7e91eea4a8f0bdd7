# deepspeech.torch's dictionary, with the labels stored in its databases if there are any.
_target_: asrdata.text.DictionaryTokenizer
