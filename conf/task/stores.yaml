# List the stores and the cache, remove a store, or prune the cache.
_target_: asrdata.tasks.stores.ManageStores
