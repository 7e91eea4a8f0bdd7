# Where the chunks of transcribe, align, audit, check, export and prepare run.
_target_: asrdata.core.local.LocalEngine
workers: null # processes, each with one core ($OMP_NUM_THREADS) or a GPU; null follows the job's size and the machines
