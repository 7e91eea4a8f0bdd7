# Build the caches and stores that training needs.
_target_: asrdata.tasks.prepare.Prepare
