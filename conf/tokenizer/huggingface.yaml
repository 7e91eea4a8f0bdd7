# A Hugging Face model's tokenizer, with its own special ids.
_target_: asrdata.text.HuggingFaceTokenizer
path: ${recipe.pretrained}
