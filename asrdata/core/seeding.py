"""Random numbers as pure functions of a key such as (seed, purpose, epoch, utterance)."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import xxhash

_torch_generator = threading.RLock()


def hash_text(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode("utf-8", "surrogateescape"))


def key_seed(*key: int | str) -> int:
    """Hash the key as a whole, so that (1, 0) and (0, 1) are unrelated."""
    return hash_text("\0".join(map(str, key)))


def generator(*key: int | str) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(key_seed(*key)))


@contextmanager
def seeded_torch(seed: int) -> Iterator[None]:
    """For code that draws from torch's global generator, which is left as it was. No gradients are kept."""
    import torch

    with _torch_generator, torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.default_generator.manual_seed(seed)
        yield


class Stream:
    """The draws that shape a plan.

    NumPy may change what `Generator`'s methods return between its releases, but not the raw output
    of a bit generator. Using only that keeps plans the same on every machine and in every release.
    """

    def __init__(self, *key: int | str) -> None:
        self._bits = np.random.PCG64(key_seed(*key))

    def uniform(self, count: int) -> np.ndarray:
        """Return `count` numbers in [0, 1)."""
        return (self._bits.random_raw(count) >> np.uint64(11)) * 2.0**-53

    def permutation(self, count: int) -> np.ndarray:
        return np.argsort(self._bits.random_raw(count), kind="stable")
