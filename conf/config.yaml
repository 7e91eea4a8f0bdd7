# The keys of every job. A choice's keys are in its own file, such as task/plan.yaml, and common/ has those that
# several choices share. Any choice accepts the keys of its group's other choices, so that choices can be swept and
# swapped into any preset. The summary names those that you set to no effect.
#
# Two things in a key's comment are read by asrdata:
# - "path:" at its start makes the value absolute, from the folder that you started in.
# - "(needs A or B)" and "(not with A or B)" say when the key has an effect. A is a key of the same group that is
#   switched on, a KEY=VALUE, or what a batch holds: frames, samples, sentences, (chain) examples or (image) pairs.
defaults:
  - _self_
  - job
  - common/corpus@corpus
  - common/tokenizer@tokenizer
  - common/features@features
  - common/augment@augment
  - common/batching@batching
  - common/filter@filter
  - common/store@store
  - common/loader@loader
  - common/recipe@recipe
  - common/trainer@trainer
  - common/engine@engine
  - task: train
  - tokenizer: character
  - features: fbank
  - augment: none
  - batching: budget
  - sampler: balanced
  - store: none
  - recipe: ctc
  - trainer: default
  - engine: local
  - logger: csv
  # These three may change the choices above them.
  - corpus: demo
  - data: speech
  - experiment: null

seed: 0 # of plans, augmentation and the recipes' weights
cache_dir: null # path: null is $ASRDATA_CACHE_DIR, else ~/.cache/asrdata
ckpt_path: null # path: the checkpoint to resume from (train) or to score (eval)
init_from: null # path: a checkpoint whose weights, tokenizer and statistics start a new run
allow: [] # faults to accept instead of stopping, as their errors name them; result.json records each

resume:
  dir: null # path: the run directory, from which the same command resumes after any kill
  on_change: error # if the corpus, tokenizer or batching changed: error or new_epoch

scoring:
  normalizer: none # applied to references and hypotheses: none, plain (case, punctuation, widths, Chinese script) or whisper_english
  cer_spaces: true # false leaves the spaces between words out of CER

checkpoint:
  every_n_steps: null # also save last.ckpt within epochs, in optimizer steps
