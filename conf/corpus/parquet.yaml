# Hugging Face Parquet, or save_to_disk. A split is a name under the root, or a file, folder, glob, range or URL.
_target_: asrdata.corpora.Parquet
root: .
