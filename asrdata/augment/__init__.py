"""Augmentation of training batches."""

from asrdata.augment.augment import Augment

__all__ = ["Augment"]
