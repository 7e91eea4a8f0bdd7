# The recipe of the model's family: pretrained_ctc, seq2seq or whisper.
_target_: model
learning_rate: null # at the peak; null suits the model, and is 1e-3 with LoRA
warmup_fraction: 0.1 # of the run
lora_rank: 0 # above 0, train only LoRA adapters of this rank, and a CTC output layer; needs the lora extra
gradient_checkpointing: false # compute each block again in the backward pass, to save memory
