"""Running a model over speech, for `task=transcribe` and `task=audit`."""

from asrdata.transcribing.transcriber import Hypothesis, Transcriber

__all__ = ["Hypothesis", "Transcriber"]
