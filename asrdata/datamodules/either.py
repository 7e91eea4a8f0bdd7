"""A base class that the Trainers of both `pytorch_lightning` and `lightning` take for their own."""

from contextlib import suppress
from importlib import import_module
from types import MethodType
from typing import TYPE_CHECKING, Any

import pytorch_lightning

_PACKAGES = {"pytorch_lightning": pytorch_lightning}
with suppress(ImportError):
    _PACKAGES["lightning"] = import_module("lightning.pytorch")
_BASES = dict.fromkeys(package.LightningDataModule for package in _PACKAGES.values())
# A Trainer calls these on the data module instead of the model if they are not its own package's.
_SHARED_HOOKS = ("on_before_batch_transfer", "transfer_batch_to_device", "on_after_batch_transfer")

if TYPE_CHECKING:
    _Both = pytorch_lightning.LightningDataModule
else:
    _Both = type("_Both", tuple(_BASES), {"__module__": __name__})


class EitherDataModule(_Both):
    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name == "trainer" and value is not None:
            own = next((p.LightningDataModule for p in _PACKAGES.values() if isinstance(value, p.Trainer)), _Both)
            for hook in _SHARED_HOOKS:
                if getattr(type(self), hook) is getattr(_Both, hook):
                    setattr(self, hook, MethodType(getattr(own, hook), self))
