# The splits of any corpus.
root: null # path or URL: the corpus's folder; for corpora whose splits are paths, where relative paths start
train: [] # splits to train on
dev: [] # splits that choose the checkpoint and give the objective
test: [] # splits that are only scored
weights: null # one per training split: how often each of its rows appears in an epoch
exclude: null # path or URL: a file of ids to leave out, one per line, or a list of ids; those below '# training only' are still scored
corrections: null # path: JSON Lines of new transcripts and excluded rows, which task=review writes and every task applies
columns: [] # extra columns to put into batch.columns
dev_fraction: null # of the training hours, to hold out as the split dev in place of the preset's
test_fraction: null # the same, as the split test
split_by: null # the column whose values are held out whole; null is the speaker or, for rows without one, recording (needs dev_fraction or test_fraction)
balance_by: null # split, language or a column: sample its groups by their hours to the power 1 / temperature
temperature: null # 1 keeps the groups' shares, and a large one evens them out (needs balance_by)
recheck: false # no effect: every job looks at every file
