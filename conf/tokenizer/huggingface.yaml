# A Hugging Face model's tokenizer, with its own special ids.
_target_: asrdata.text.HuggingFaceTokenizer
path: ${recipe.pretrained} # path or name: a model, a tokenizer's folder or a run's tokenizer.json
timestamps: 0.0 # Whisper: the share of training rows whose labels have timestamps; true is 1
language_map: null # Whisper: whose token stands for a language that it lacks, such as {kab: fr}
max_unknown_letters: null # CTC: training learns a new vocabulary if the model's lacks more than this share of the letters
