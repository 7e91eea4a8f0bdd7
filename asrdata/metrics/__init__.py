"""Metrics that take a batch, skip its fillers and give the same result at any world size."""

from asrdata.metrics.error_rate import ErrorRate
from asrdata.metrics.losses import Perplexity
from asrdata.metrics.slots import SlotScores

__all__ = ["ErrorRate", "Perplexity", "SlotScores"]
