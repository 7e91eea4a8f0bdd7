"""Preparing 1 and 10 million lines of text, starting again, and the unigram baseline of `experiment=lm`."""

import random
import tempfile
from itertools import cycle, islice
from pathlib import Path

import numpy as np

import asrdata
from measure import DATA, run_watched, show, use_one_thread

TEXT = DATA / "librispeech-lengths/text"


def write_lines(path: Path, count: int) -> None:
    """Runs of 5 to 35 words of real transcripts: 20 on average, as in LibriSpeech's language-model text."""
    words = cycle(word for line in (TEXT / "train-clean-100.txt").read_text().splitlines() for word in line.split()[1:])
    rng = random.Random(0)
    with path.open("w") as file:
        file.writelines(" ".join(islice(words, rng.randint(5, 35))) + "\n" for _ in range(count))


def unigram_perplexity() -> float:
    splits = {"train": [TEXT / "train-clean-100.txt"], "dev": [TEXT / "dev-clean.txt"]}
    data = asrdata.load("experiment=lm", "data.first_word_is_id=true", {"corpus": splits})
    train, dev = (data.pipeline.rows(role).splits[0].tokenized.tokens.values for role in splits)
    counts = np.bincount(train, minlength=data.vocab_size) + 1
    return float(np.exp(-np.log(counts / counts.sum())[dev].mean()))


def main() -> None:
    use_one_thread()
    rows = []
    for tokenizer, count in (("character", 10**6), ("character", 10**7), ("subword", 10**6)):
        with tempfile.TemporaryDirectory() as folder:
            write_lines(Path(folder, "lines.txt"), count)
            splits = [f"corpus.train=[{folder}/lines.txt]", "corpus.dev=[]", "corpus.test=[]"]
            command = [
                "-m",
                "asrdata",
                "task=prepare",
                "data=text",
                f"tokenizer={tokenizer}",
                *splits,
                f"cache_dir={folder}",
                f"hydra.run.dir={folder}/out",
            ]
            for start in ("first", "second"):
                output, seconds, peak = run_watched(*command)
                rows.append([tokenizer, count, start, seconds, peak, "yes" if "Tokenising" in output else "no"])
    show(
        "task=prepare, planning included",
        rows,
        ["tokenizer", "lines", "start", "seconds", "peak private MB", "tokenised"],
    )
    print(f"A unigram model's dev-clean perplexity over the same subwords: {unigram_perplexity():.1f}")


if __name__ == "__main__":
    main()
