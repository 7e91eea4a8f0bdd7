# Items with exactly equal frames, up to batch_size.
_target_: asrdata.batching.SameLength
