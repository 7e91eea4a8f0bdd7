"""What the tasks share: a job and its records, its ranks, the Trainer, checkpoints, scores and the summary."""
