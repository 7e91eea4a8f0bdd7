import os
import random
import shutil

import numpy as np
import pytest
import soundfile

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
