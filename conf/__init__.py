"""The Hydra configs, installed as `asrdata.conf`. They are the reference of every key: start at `config.yaml`."""

from hydra.core.config_store import ConfigStore
from omegaconf import DictConfig

# Hydra would refuse a key that only another choice has, as in `-m batching=random,budget batching.max_rows=8`.
# `job.yaml` includes this node, which leaves the keys of these groups for asrdata to check.
_GROUPS = ("task", "corpus", "data", "tokenizer", "features", "batching", "store", "recipe", "engine")
ConfigStore.instance().store("asrdata_open_groups", {g: DictConfig({}, flags={"struct": False}) for g in _GROUPS})
