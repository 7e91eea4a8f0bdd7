# Parakeet's log-mel features, with their own CMVN.
_target_: asrdata.features.Parakeet
normalize: none
num_bins: 80 # mel bins
