"""Writing a speech corpus out as Parquet, tar shards or a manifest."""
