"""What a run says about the languages in Whisper's labels."""

import logging
from collections import Counter
from collections.abc import Sequence

from asrdata.kinds.speech.labels import has_languages
from asrdata.kinds.speech.rows import SpeechSplit
from asrdata.text import Tokenizer
from asrdata.text.huggingface import whisper_labels

log = logging.getLogger(__name__)

_SHOWN_LANGUAGES = 12


def own_languages(splits: Sequence[SpeechSplit]) -> Counter[str]:
    """Count the rows by their language as it is written, which is empty text where they have none."""
    counts = Counter[str]()
    for split in splits:
        languages = split.manifest.languages
        counts.update(languages.texts() if len(languages.values) else {"": len(split)})
    return counts


def facts(splits: Sequence[SpeechSplit], tokenizer: Tokenizer, trains: bool) -> dict[str, str]:
    if (whisper := whisper_labels(tokenizer)) is None:
        return {}
    counts, said = own_languages(splits), []
    without, default = counts.pop("", 0), tokenizer.normalizer.language
    if counts:
        shown = ", ".join(f"{name} ({count:,})" for name, count in counts.most_common(_SHOWN_LANGUAGES))
        said.append(f"the rows' own: {shown}{', ...' if len(counts) > _SHOWN_LANGUAGES else ''}")
    if without and (default or not whisper.is_multilingual):
        rows = f"the {without:,} rows that name none" if counts else "every row"
        said.append(f"{whisper.name(default)} for {rows} (tokenizer.language={whisper.code(default)})")
    elif without:
        said.append(f"none in the labels of {without:,} rows (set tokenizer.language)")
    timed = {"timestamps": f"in {whisper.timestamps:.0%} of the training rows"} if trains and whisper.timestamps else {}
    return {"language": "; ".join(said)} | timed


def warn_without_language(split: SpeechSplit, tokenizer: Tokenizer) -> None:
    whisper = whisper_labels(tokenizer)
    if whisper and whisper.is_multilingual and not tokenizer.normalizer.language and not has_languages(split):
        log.warning(
            "The labels of %s lack the language and task tokens that this Whisper model was trained with. Set "
            "tokenizer.language, such as tokenizer.language=en, or give every row a language.",
            split.name,
        )


def is_wordless(split: SpeechSplit, tokenizer: Tokenizer) -> bool:
    """Whisper's labels are never empty, so they do not show it."""
    return whisper_labels(tokenizer) is not None and not len(split.manifest.texts.values)
