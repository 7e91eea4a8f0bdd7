"""The acoustic effects of one utterance: which are drawn, with what, and in which order."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from asrdata.augment import effects
from asrdata.augment.augment import Augment
from asrdata.augment.index import index_source
from asrdata.augment.sounds import GeneratedNoise, RecordedNoise, RecordedResponses, SyntheticResponses
from asrdata.core.cache import Cache
from asrdata.core.seeding import generator

log = logging.getLogger(__name__)

_KEYS = {"noise": "noise", "reverb": "rirs"}  # that name each effect's sources


@dataclass(frozen=True)
class Acoustics:
    """Speed, reverberation, noise, a telephone channel and gain, in that order.

    Each effect has its own generator, so switching one on changes no other's draws.
    """

    settings: Augment
    rate: int
    noises: RecordedNoise | GeneratedNoise
    responses: RecordedResponses | SyntheticResponses

    @classmethod
    def open(cls, settings: Augment, rate: int, cache: Cache) -> Self:
        """Index the sources of the effects that are on, unless the cache has them."""
        noises, responses = (
            [index_source(entry, _KEYS[name], cache) for entry in entries if name in settings.effects]
            for name, entries in (("noise", settings.noise), ("reverb", settings.rirs))
        )
        opened = cls(
            settings,
            rate,
            RecordedNoise(noises) if noises else GeneratedNoise(),
            RecordedResponses(responses) if responses else SyntheticResponses(),
        )
        for name, sounds in opened._sounds().items():
            if sounds.digest == "generated":
                log.warning("The %s comes from %s.", name.replace("reverb", "reverberation"), sounds.description)
        return opened

    def apply(self, wave: np.ndarray, speed: float, clean_length: int, *key: int | str) -> tuple[np.ndarray, list[str]]:
        """Return the new samples, and what was drawn. `clean_length` is that of the whole utterance."""
        drawn = []
        if rng := self._draws("reverb", key):
            response, name = self.responses.draw(rng, self.rate)
            wave = effects.reverberate(wave, response, speed)
            drawn.append(f"reverberation: {name}")
        else:
            wave = effects.change_speed(wave, speed)
        if rng := self._draws("noise", key):
            snr_db = rng.uniform(self.settings.snr_db[0], self.settings.snr_db[1])
            noise, name = self.noises.draw(rng, self.rate, len(wave), clean_length)
            wave = effects.add_noise(wave, noise, snr_db)
            drawn.append(f"noise at an SNR of {snr_db:.1f} dB: {name}")
        if self._draws("narrowband", key):
            wave = effects.telephone(wave, self.rate)
            drawn.append("narrowband: 8 kHz μ-law")
        if rng := self._draws("gain", key):
            wave = effects.amplify(wave, gain_db := rng.uniform(self.settings.gain_db[0], self.settings.gain_db[1]))
            drawn.append(f"gain: {gain_db:+.1f} dB")
        return wave, drawn

    def describe(self) -> dict[str, str]:
        """Return all that decides each effect, in words. Equal words mean equal effects."""
        settings = self.settings
        amounts = {"noise": f", at an SNR of {_span(settings.snr_db)}", "gain": f", of {_span(settings.gain_db)}"}
        origins = {name: f", from {sounds.description}" for name, sounds in self._sounds().items()}
        return {
            name: f"on {100 * probability:g}% of the utterances{amounts.get(name, '')}{origins.get(name, '')}"
            for name, probability in settings.effects.items()
        }

    def identity(self) -> dict[str, str]:
        """Return what a resume must find unchanged."""
        return {f"augment.{_KEYS[name]}": sounds.digest for name, sounds in self._sounds().items()}

    def _draws(self, name: str, key: tuple[int | str, ...]) -> np.random.Generator | None:
        if probability := self.settings.effects.get(name):
            rng = generator(name, *key)
            return rng if rng.random() < probability else None
        return None

    def _sounds(self) -> dict[str, Any]:
        """The sources of the effects that are on. Each has a `digest` and a `description`."""
        both = {"reverb": self.responses, "noise": self.noises}
        return {name: sounds for name, sounds in both.items() if name in self.settings.effects}


def _span(decibels: Sequence[float]) -> str:
    return " to ".join(f"{bound:g}" for bound in dict.fromkeys(decibels)) + " dB"
