# Rank rows by how much the checkpoint at ckpt_path, or a pretrained preset, disagrees with their transcripts.
_target_: asrdata.tasks.audit.Audit
threshold: null # from 0 to 1: the rows with this score or more go into exclude.txt
shown: 30 # rows that audit.html plays
max_seconds: null # longer rows are decoded in segments; null is 30 for an encoder-decoder, else 60
