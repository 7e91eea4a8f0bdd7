# Length neighbours, as many as fit the budget once padded.
_target_: asrdata.batching.Budget
