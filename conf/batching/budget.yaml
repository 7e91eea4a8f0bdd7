# Length neighbours, as many as fit the budget once padded.
_target_: asrdata.batching.Budget
max_batch_seconds: 60 # rows x longest row; auto is the most that training fits in memory (not with sentences or pairs)
max_batch_tokens: null # rows x longest token sequence; the budget of text (not with examples or pairs)
max_rows: null # rows in a batch
quadratic_seconds: null # a row of d seconds costs d + d * d / this (not with sentences or pairs)
oversize: alone # for an item over budget by itself: alone, drop or error
jitter_stdev: 0.07 # noise on the lengths, in their standard deviations
