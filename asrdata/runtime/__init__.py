"""What runs a task: the job and its records, its ranks, the Trainer, checkpoints, scores and the summary."""
