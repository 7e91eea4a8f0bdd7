# Equally costly batches share a step.
_target_: asrdata.batching.Balanced
