# Workers, and fetching from servers.
num_workers: auto # processes per rank; auto follows the rank's cores and the device
pin_memory: auto # page-locked batches, for faster copies to a GPU; auto is true on one
persistent_workers: true # keep the workers between epochs (needs num_workers)
prefetch_batches: 2 # per worker (needs num_workers)
start_method: null # fork, spawn or forkserver; null is the process's own (needs num_workers)
on_error: stop # for a file that goes bad in training: stop or skip
max_skipped: 100 # items per rank, beyond which skip stops too (needs on_error=skip)
spool_dir: null # path: a local folder for fetched chunks of shards; null is the temporary folder
spool_gb: 20 # the most that a rank keeps there
retries: 5 # of a request that timed out, got 5xx or 429, or was cut short
timeout_seconds: 30 # of silence from a server
fetch_threads: 8 # per rank, fetching chunks ahead
