# Decode the whole corpus and list every problem.
_target_: asrdata.tasks.check.Check
