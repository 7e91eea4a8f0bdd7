"""`task=review`."""

from asrdata.tasks.review.task import Review

__all__ = ["Review"]
