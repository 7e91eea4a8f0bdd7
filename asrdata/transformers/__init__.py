"""asrdata's batches in transformers' Trainer. It needs the extra `transformers`."""

from asrdata.transformers.trainer import Trainer

__all__ = ["Trainer"]
