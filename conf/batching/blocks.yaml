# Contiguous runs from a random offset, in shuffled order.
_target_: asrdata.batching.Blocks
