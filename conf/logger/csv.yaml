# Only metrics.csv in the job's folder, which the other choices write too.
_target_: null
