# Length order.
_target_: asrdata.batching.Sorted
