# A small TDNN with the LF-MMI objective.
_target_: asrdata.recipes.chain.Chain
layers: 3
