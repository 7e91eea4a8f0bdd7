# The keys of every recipe.
learning_rate: 3.0e-3 # at the peak
weight_decay: 0.01 # AdamW's coefficient
warmup_fraction: 0.15 # of the run; a cosine decay follows
pretrained: facebook/wav2vec2-base-960h # path or name: the model of the pretrained recipes, features and tokenizer
terms: null # path: a file with a name or term on each line, or a list of them, which decoding makes likelier
compute_type: auto # in which a pretrained model transcribes: auto is the device's fastest, or float32
