"""SUPERB's slot list and its lines of words and labels."""

from pathlib import Path

from asrdata.errors import DataError
from asrdata.formats.lines import read_lines

OUTSIDE = "O"


def read_slot_names(path: Path) -> list[str]:
    """Return the slots in file order, without `O`."""
    lines: dict[str, int] = {}
    for number, name in read_lines(path):
        if len(name.split()) > 1:
            raise DataError(f"{path}:{number}: expected one slot name per line, not {name[:40]!r}.")
        if lines.setdefault(name, number) != number:
            raise DataError(f"{path}:{number}: the slot {name!r} is already on line {lines[name]}.")
    if not lines.keys() - {OUTSIDE}:
        raise DataError(f"{path} lists no slots.")
    return [name for name in lines if name != OUTSIDE]


def split_labelled(line: str) -> tuple[list[str], list[str], str]:
    """Return the words, their labels and the intent of `BOS words EOS<TAB>O labels Intent`.

    Without `BOS` and `EOS` there is one label per word and no intent.
    """
    sentence, _, labelling = line.partition("\t")
    words, labels, intent = sentence.split(), labelling.split(), ""
    if words[:1] == ["BOS"] and words[-1] == "EOS":
        words, labels, intent = words[1:-1], labels[1:-1], "".join(labels[-1:])
    if len(words) != len(labels):
        raise DataError(f"there are {len(words)} words but {len(labels)} labels.")
    return words, labels, intent
