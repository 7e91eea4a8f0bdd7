# w2v-BERT's features: a filterbank with its own CMVN, in pairs of frames.
_target_: asrdata.features.W2vBert
normalize: none
num_bins: 80 # mel bins, of each frame in a pair
