# Browse, play and correct a corpus in the browser. Decisions go into corpus.corrections, or corrections.jsonl.
_target_: asrdata.tasks.review.Review
port: 0 # on 127.0.0.1; 0 takes a free one
scores: null # path: show only the rows in this file, with its columns: suspects.jsonl, hypotheses.jsonl or a check's result.json
