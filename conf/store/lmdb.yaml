# Compute features once, into LMDB.
_target_: asrdata.stores.LmdbStore
