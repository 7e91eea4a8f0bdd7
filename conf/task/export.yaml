# Write the splits into task.dir as Parquet, tar shards or a manifest.
_target_: asrdata.tasks.export.Export
