# Kaldi's mel cepstra.
_target_: asrdata.features.Mfcc
num_bins: 23
use_energy: true
