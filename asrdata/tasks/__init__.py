"""What the command line can do. A task has its settings as fields, and `run(job)` returns its result."""
