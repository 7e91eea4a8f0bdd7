# NeMo's tarred datasets. A split is a dataset's folder, or its manifests or tars as a file, glob, range or URL.
_target_: asrdata.corpora.NemoTarred
root: .
