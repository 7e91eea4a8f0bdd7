# WebDataset's or WeNet's tars. A split is a name under the root, or a tar, list of tars, folder, glob, range or URL.
_target_: asrdata.corpora.WebDataset
root: .
