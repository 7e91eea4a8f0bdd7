# A new shuffle each epoch.
_target_: asrdata.batching.Random
