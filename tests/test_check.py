import os
import random
import shutil

import numpy as np
import pytest
import soundfile

from asrdata.runtime.job import Failed
from helpers import TINY, cli, job, read_jsonl, result_of, speak, write_jsonl, write_manifest


def test_every_fault_is_found_in_one_run(tmp_path):
    train, dev = write_manifest(tmp_path, "a", 30), write_manifest(tmp_path, "b", 3, seed=1)
    rows, dev_rows, rng = read_jsonl(train), read_jsonl(dev), random.Random(2)
    (tmp_path / "a0.wav").write_text("junk")
    os.truncate(tmp_path / "a1.wav", 5000)
    os.truncate(tmp_path / "a2.wav", 0)
    soundfile.write(tmp_path / "a3.wav", np.zeros(16000), 16000)
    soundfile.write(tmp_path / "a4.wav", (speak(rng, 4)[1] / 1000).clip(-1, 1), 16000)
    soundfile.write(tmp_path / "a5.wav", speak(rng, 4)[1], 8000)
    rows[6]["duration"] = 30
    rows[7]["text"] = " "
    rows[8]["text"] *= 40
    rows[9]["id"] = "a10"
    shutil.copy(tmp_path / "b0.wav", tmp_path / "a11.wav")
    rows[11]["text"] = dev_rows[0]["text"]
    rows[12]["speaker"] = "b"
    (tmp_path / "a13.wav").unlink()
    dev_rows[1]["text"] += "Ω"
    corpus = [
        "corpus=manifest",
        f"corpus.train=[{write_jsonl(train, rows)}]",
        f"corpus.dev=[{write_jsonl(dev, dev_rows)}]",
    ]

    done = cli(tmp_path / "run", "task=check", *corpus, ok=False)
    problems = result_of(done.folder)["problems"]
    errors = {
        "a0": "unreadable_audio", "a1": "truncated_audio", "a2": "empty_audio", "a3": "silent_audio",
        "a6": "wrong_duration", "a10": "duplicate_id", "a11": "shared_audio", "a13": "missing_audio",
    }  # fmt: skip
    warnings = [
        ("a12", "shared_speaker"), ("a4", "clipping"), ("a5", "mixed_rates"), ("a7", "empty_text"),
        ("a8", "speaking_rate"), ("a8", "too_long_for_ctc"), ("b1", "unknown_tokens"),
    ]  # fmt: skip
    assert {p["id"]: p["kind"] for p in problems if p["severity"] == "error"} == errors
    assert sorted((p["id"], p["kind"]) for p in problems if p["severity"] == "warning") == warnings
    assert all(problem["file"] in done.stdout for problem in problems)

    corpus.append(f"corpus.exclude={done.folder}/exclude.txt")
    rest = job(tmp_path / "again", "task=check", *corpus)
    assert (rest["errors"], rest["warnings"]) == (0, len(warnings))
    assert job(tmp_path / "trained", *corpus, *TINY)["splits"]["b"]["utterances"] == 3


def errors_of(folder, *overrides):
    """Check a corpus, and see that it trains once its errors are excluded."""
    with pytest.raises(Failed) as failure:
        job(folder / "check", "task=check", *overrides)
    job(folder / "rest", *overrides, *TINY, f"corpus.exclude={folder}/check/exclude.txt")
    return sorted((p["id"], p["kind"]) for p in failure.value.result["problems"] if p["severity"] == "error")


@pytest.mark.parametrize("name", ["m.csv", "m.jsonl"])
def test_a_bad_row_of_a_manifest_hides_no_other(tmp_path, name):
    write_manifest(tmp_path, "a", 6)
    soundfile.write(tmp_path / "a1.wav", np.zeros(0), 16000)
    os.truncate(tmp_path / "a4.wav", 5000)
    lines = {
        "m.csv": [
            "path,text,duration",
            "a0.wav,A, B,1",
            "a1.wav,A,0",
            "a2.wav",
            "a3.wav,A,1 s",
            "a4.wav,A",
            "a5.wav,A",
        ],
        "m.jsonl": [
            "",
            '{"path": "a0.wav", "te',
            '{"path": "a1.wav", "text": "A", "duration": 0}',
            '{"path": "a2.wav", "text": null}',
            '{"path": "a3.wav", "text": "A", "duration": -1}',
            '{"path": "a4.wav", "text": "A"}',
            '{"path": "a5.wav", "text": "A"}',
        ],
    }
    (tmp_path / name).write_text("\n".join(lines[name]))
    assert errors_of(tmp_path, "corpus=manifest", f"corpus.train=[{tmp_path / name}]") == [
        ("a1", "empty_audio"),
        ("a1", "wrong_duration"),
        ("a3", "wrong_duration"),
        ("a4", "truncated_audio"),
        (f"{name}:2", "unreadable_row"),
        (f"{name}:4", "missing_transcript"),
    ]


def test_a_bad_line_of_a_kaldi_folder_hides_no_other(tmp_path):
    write_manifest(tmp_path, "a", 2)
    (tmp_path / "wav.scp").write_text("r0 a0.wav\nr0 a0.wav\nr1 a1.wav\n")
    (tmp_path / "segments").write_text("u0 r0 2 1\nu1 r9 0 1\nu2 r0 0 -1\nu3 r0 0 -1 -2\nu4 r0 0 99\nu5 r1 0 -1\n")
    (tmp_path / "text").write_text("".join(f"u{number} A\n" for number in (0, 1, 2, 2, 3, 4, 5)))
    assert errors_of(tmp_path, "corpus=kaldi", f"corpus.root={tmp_path}", "corpus.train=[.]") == [
        ("u0", "unreadable_row"),
        ("u1", "unreadable_row"),
        ("u2", "duplicate_id"),
        ("u3", "unreadable_row"),
        ("u4", "wrong_duration"),
        ("wav.scp:2", "duplicate_id"),
    ]


def test_a_bad_line_of_snips_hides_no_other(tmp_path):
    (tmp_path / "train").mkdir()
    for number in range(3):
        soundfile.write(tmp_path / f"train/Ivy-snips-train-{number}.wav", speak(random.Random(number))[1], 16000)
    (tmp_path / "slots.txt").write_text("O\nartist\n")
    labels = ["O O Play", "O artsit O Play", "O artist O Play", "O O O Play"]
    lines = [f"Ivy-snips-train-{number} BOS A B EOS\t{some}" for number, some in enumerate(labels)]
    (tmp_path / "all.iob.snips.txt").write_text("\n".join(["a title", *lines]))
    assert errors_of(tmp_path, "corpus=snips", f"corpus.root={tmp_path}", "corpus.dev=[]", "corpus.test=[]") == [
        ("Ivy-snips-train-0", "unreadable_row"),
        ("Ivy-snips-train-1", "unreadable_row"),
        ("Ivy-snips-train-3", "missing_audio"),
        ("all.iob.snips.txt:1", "unreadable_row"),
    ]


@pytest.mark.parametrize(
    "corpus, root, splits",
    [
        ("librispeech", "LibriSpeech", ["corpus.test=[test-clean,test-other]"]),
        ("an4", "an4", []),
        ("kaldi", "kaldi", ["corpus.train=[data]"]),
        ("kaldi", "kaldi", ["corpus.train=[data]", "features=precomputed"]),
        ("snips_demo", "", ["tokenizer=word_slot"]),
    ],
)
def test_clean_corpora_give_no_error(shared, tmp_path, corpus, root, splits):
    result = job(tmp_path, "task=check", f"corpus={corpus}", f"corpus.root={shared / root}", *splits)
    assert result["errors"] == 0 and result["utterances"] >= 5
