# Corpus order.
_target_: asrdata.batching.Sequential
