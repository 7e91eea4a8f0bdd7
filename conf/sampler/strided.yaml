# Batches are dealt out in turn.
_target_: asrdata.batching.Strided
