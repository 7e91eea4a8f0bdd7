"""Corpora whose recordings lie many to a file, here or behind a URL, and are read where they lie."""

from asrdata.corpora.shards.nemo import NemoTarred
from asrdata.corpora.shards.parquet import Parquet
from asrdata.corpora.shards.shar import Shar
from asrdata.corpora.shards.sharded import index_share
from asrdata.corpora.shards.webdataset import WebDataset

__all__ = ["NemoTarred", "Parquet", "Shar", "WebDataset", "index_share"]
