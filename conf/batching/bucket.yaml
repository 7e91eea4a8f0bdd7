# Length neighbours, batch_size at a time.
_target_: asrdata.batching.Bucket
