# Ascending in the first epoch, then the same batches in shuffled order.
_target_: asrdata.batching.SortaGrad
