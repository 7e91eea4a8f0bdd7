"""The Hydra configs, installed as `asrdata.conf`. `config.yaml` is the reference of every key."""
