# List the stores, or remove one.
_target_: asrdata.tasks.stores.ManageStores
