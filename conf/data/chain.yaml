# @package _global_
# Kaldi's nnet3 chain examples.
defaults:
  - override /corpus: chain_egs
  - override /recipe: chain
data:
  _target_: asrdata.datamodules.ChainDataModule
