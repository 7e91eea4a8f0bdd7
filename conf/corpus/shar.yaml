# lhotse's Shar. A split is a folder, or its cuts files as a file, glob, range or URL.
_target_: asrdata.corpora.Shar
root: .
