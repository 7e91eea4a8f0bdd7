"""Counting errors in text, and how far a count can be trusted. Nothing here imports torch."""

from asrdata.scoring.alignment import Counts, Step, align
from asrdata.scoring.settings import Scoring

__all__ = ["Counts", "Scoring", "Step", "align"]
