"""The batching settings that hold under every rule."""

from dataclasses import dataclass

from asrdata.errors import ConfigError, check_positive, check_range


@dataclass(frozen=True, kw_only=True)
class Packing:
    """Joins training utterances of one language into rows of at most `pack_seconds`, anew each epoch.

    About `unpacked_fraction` of the rows are kept to one utterance. For example::

        SpeechDataModule(..., packing=Packing(pack=True, pack_seconds=20))
    """

    pack: bool = False
    pack_seconds: float | None = None  # None is the features' fixed length
    unpacked_fraction: float = 0.0

    def __post_init__(self) -> None:
        check_positive("batching.pack_seconds", self.pack_seconds)
        check_range("batching.unpacked_fraction", self.unpacked_fraction, 0, 1)

    def row_seconds(self, padded_seconds: float | None) -> float:
        """Return the longest that a row may be, for features that are padded to the given length or not at all."""
        if not (seconds := self.pack_seconds or padded_seconds):
            raise ConfigError("These features have no fixed length, so batching.pack needs batching.pack_seconds.")
        if padded_seconds and seconds > padded_seconds:
            raise ConfigError(
                f"batching.pack_seconds={seconds:g} is over the features' {padded_seconds:g} s. Lower it."
            )
        return seconds


@dataclass(frozen=True, kw_only=True)
class Windows:
    """Keeps each rank within a few chunks at a time, for shards whose chunks are fetched whole.

    `windowed=None` does so only for such shards, or as the run that is resumed did. For example::

        SpeechDataModule(..., windows=Windows(window_chunks=64))
    """

    windowed: bool | None = None
    window_chunks: int = 32
    window_megabytes: float = 1000

    def __post_init__(self) -> None:
        check_range("batching.window_chunks", self.window_chunks, 1)
        check_positive("batching.window_megabytes", self.window_megabytes)
