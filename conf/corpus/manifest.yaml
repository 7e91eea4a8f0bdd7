# Each split is a JSON Lines, CSV or TSV file.
_target_: asrdata.corpora.ManifestFiles
root: .
