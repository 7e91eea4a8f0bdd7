# Compute plans and their figures without training.
_target_: asrdata.tasks.plan.MakePlans
