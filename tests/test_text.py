import gzip
import math
import shutil
from collections import Counter

import pytest

import asrdata
from asrdata import DataError
from asrdata.text import tokenized
from helpers import TINY, job


def load(*splits, **more):
    return asrdata.load("data=text", {"corpus": {"train": list(splits), "dev": [], "test": []}}, more)


def sentences(data):
    return {
        name: data.tokenizer.decode(tokens)
        for batch in data.train_dataloader()
        for name, tokens in zip(batch.ids, batch.tokens, strict=True)
    }


def test_files_and_transcripts_in_one_list_with_no_audio(shared, tmp_path):
    root = shutil.copytree(
        shared / "LibriSpeech/dev-clean", tmp_path / "dev-clean", ignore=shutil.ignore_patterns("*.flac")
    ).parent
    (tmp_path / "plain.txt").write_bytes("\ufeffONE\r\n\r\nTWO\u2028LINES".encode())
    (tmp_path / "packed.txt.gz").write_bytes(gzip.compress(b"THREE\n"))
    found = sentences(
        load("dev-clean", tmp_path / "plain.txt", "packed.txt.gz", corpus="librispeech", **{"corpus.root": root})
    )
    assert len(found) == 10 and "84-121550-0000" in found
    assert {name: text for name, text in found.items() if ":" in name} == {
        "plain:1": "ONE",
        "plain:3": "TWO LINES",
        "packed:1": "THREE",
    }


def test_budget_half_batch_and_maximum_length(tmp_path):
    (path := tmp_path / "a.txt").write_text("".join("A" * length + "\n" for length in range(1, 201)))
    batches = list(load(path, batching={"max_batch_tokens": 500}).train_dataloader())
    assert max(batch.tokens.numel() for batch in batches) <= 500
    assert sorted(length for batch in batches for length in batch.token_lengths.tolist()) == list(range(2, 202))
    for batch in load(path, batching="sorted", **{"batching.batch_size": 8}).train_dataloader():
        assert len(batch.ids) == (8 if int(batch.ids[0].partition(":")[2]) <= 144 else 4)
    limited = load(path, filter={"max_tokens": 101}, **{"corpus.exclude": ["a:1"]})
    assert len(sentences(limited)) == 99 and limited.pipeline.selection.exclusions == {
        "longer than filter.max_tokens=101": 100
    }


def test_text_is_tokenised_once_in_order_and_again_when_it_changes(tmp_path, monkeypatch):
    monkeypatch.setattr(tokenized, "_CHUNK_LINES", 7)
    (path := tmp_path / "a.txt").write_text("".join(f"LINE {number}\n" for number in range(1, 101)))
    expected = {f"a:{number}": f"LINE {number}" for number in range(1, 101)}
    assert sentences(load(path)) == expected
    with monkeypatch.context() as patch:
        patch.delattr(tokenized, "_encode")
        patch.delattr("asrdata.formats.lines.raw_lines")
        assert sentences(load(path, seed=1)) == expected
    path.write_text(path.read_text().replace("LINE 7\n", "LINE X\n"))
    assert sentences(load(path))["a:7"] == "LINE X"


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("a.txt", b"OK\n\xff\n", "a.txt:2: .*UTF-8"),
        ("a.gz", gzip.compress(b"A\n" * 999, mtime=0)[:-9], "Cannot read .*a.gz"),
        ("a.txt", b"\n", "empty"),
    ],
)
def test_bad_text_files(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(DataError, match=cause):
        load(tmp_path / name).prepare_data()
    with pytest.raises(DataError, match="b.txt does not exist"):
        load(tmp_path / "b.txt").prepare_data()


def test_the_preset_needs_no_download(tmp_path):
    result = job(tmp_path, "experiment=lm", *TINY)
    assert result["objective"] == result["splits"]["dev"]["perplexity"] > 1
    assert (
        job(tmp_path / "eval", "task=eval", f"ckpt_path={tmp_path}/checkpoints/best.ckpt")["splits"] == result["splits"]
    )


def test_the_recipe_beats_a_unigram_model_on_real_text(shared, tmp_path):
    folder = shared / "librispeech-lengths/text"
    overrides = [
        "experiment=lm",
        "data.first_word_is_id=true",
        f"corpus.train=[{folder}/test-clean.txt]",
        f"corpus.dev=[{folder}/dev-clean.txt]",
        "corpus.test=[]",
    ]
    data = asrdata.load(*overrides)
    train, dev = (
        Counter(data.pipeline.rows(role).splits[0].tokenized.tokens.values.tolist()) for role in ("train", "dev")
    )
    loss = -sum(
        count * math.log((train[token] + 1) / (train.total() + data.vocab_size)) for token, count in dev.items()
    )
    small = ["recipe.width=96", "recipe.learning_rate=2e-2", "trainer.max_epochs=1", "trainer.accelerator=cpu"]
    assert job(tmp_path, *overrides, *small)["objective"] < 0.8 * math.exp(loss / dev.total())
