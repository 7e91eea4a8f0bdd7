# Each split is a folder of cegs.*.scp, one scp or one ark. For data=chain.
_target_: asrdata.corpora.ChainEgs
root: .
