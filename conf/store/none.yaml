# Compute features on the fly.
_target_: null
