import os
import random
import shlex
import shutil

import numpy as np
import pytest
import soundfile
from sharding import Server, members_of, recordings, write_tar

from asrdata.runtime.job import Failed
from helpers import TINY, cli, job, read_jsonl, result_of, run, speak, write_jsonl, write_manifest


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
        ("", "shared_text"), ("a12", "shared_speaker"), ("a4", "clipping"), ("a5", "mixed_rates"), ("a7", "empty_text"),
        ("a8", "speaking_rate"), ("a8", "too_long_for_ctc"), ("b1", "unknown_tokens"),
    ]  # fmt: skip
    assert {p["id"]: p["kind"] for p in problems if p["severity"] == "error"} == errors
    assert sorted((p["id"], p["kind"]) for p in problems if p["severity"] == "warning") == warnings
    assert all(problem["file"] in done.stdout for problem in problems)

    corpus.append(f"corpus.exclude={done.folder}/exclude.txt")
    rest = job(tmp_path / "again", "task=check", *corpus)
    assert (rest["errors"], rest["warnings"]) == (0, len(warnings) - 1)  # no shared_text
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
        ("a2", "missing_transcript"),
        ("a3", "wrong_duration"),
        ("a4", "truncated_audio"),
        (f"{name}:2", "unreadable_row"),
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


def kinds_of(folder, *overrides):
    try:
        result = job(folder / "check", "task=check", *overrides)
    except Failed as failure:
        result = failure.result | {"advice": str(failure)}
    return sorted((p["id"], p["kind"]) for p in result["problems"]), result


def test_a_huge_sample_is_found_and_the_advice_can_be_pasted(tmp_path):
    folder = tmp_path / "Anna's (neu), 1"
    path = write_manifest(folder, "a", 3)
    samples = soundfile.read(folder / "a1.wav")[0]
    samples[99] = 1e15
    soundfile.write(folder / "a1.wav", samples, 16000, "FLOAT")
    corpus = ["corpus=manifest", {"corpus.train": [str(path)]}]
    found, result = kinds_of(folder, *corpus)
    assert [name for name, _ in found] == ["a1"] and result["errors"] == 1
    (override,) = shlex.split(result["advice"].partition("without them: ")[2])
    assert kinds_of(tmp_path, *corpus, override)[0] == []

    for number in range(3):
        os.truncate(folder / f"a{number}.wav", 0)
    assert "corpus.exclude" not in kinds_of(folder, *corpus)[1]["advice"]


def test_rows_without_transcripts_and_idle_exclusions(tmp_path):
    write_manifest(tmp_path / "audio", "a", 3).unlink()
    corpus = ["corpus=folder", f"corpus.root={tmp_path}/audio"]
    found, result = kinds_of(tmp_path, *corpus, "corpus.exclude=[a0,a7]")
    assert found == [("", "no_transcripts"), ("", "unmatched_exclusion")] and result["errors"] == 0
    assert "has the id 'a7'" in str(result["problems"])
    (tmp_path / "audio/a0.txt").write_text("one two")
    (tmp_path / "audio/b.txt").write_text("three")
    assert kinds_of(tmp_path, *corpus)[0] == [
        ("", "unread_data"),
        ("a1", "missing_transcript"),
        ("a2", "missing_transcript"),
    ]
    assert kinds_of(tmp_path, *corpus, "tokenizer=none")[1]["errors"] == 0


def test_a_copy_that_leaks_into_a_held_out_split_is_found(tmp_path):
    rows = read_jsonl(path := write_manifest(tmp_path, "a", 4))
    shutil.copy(tmp_path / "a0.wav", tmp_path / "a2.wav")
    write_jsonl(path, [row | {"speaker": f"s{n // 2}"} for n, row in enumerate(rows)])
    corpus = ["corpus=manifest", f"corpus.train=[{path}]"]
    assert kinds_of(tmp_path, *corpus)[1]["errors"] == 0
    found, result = kinds_of(tmp_path, *corpus, "corpus.test_fraction=0.4")
    assert result["errors"] == 1 and {("a0", "shared_audio"), ("a2", "shared_audio")} & set(found)


def test_shards_behind_a_signed_url_are_checked_without_torch(tmp_path):
    some = recordings(4)
    some[1].data = some[1].data[:-2000]
    some[2].data = b"junk"
    write_tar(tmp_path / "a.tar", members_of(some))
    with Server(tmp_path) as server:
        server.query = "signature=hush"
        corpus = ["corpus=webdataset", f'corpus.train=["{server.url}/a.tar?{server.query}"]']
        command = ["-X", "importtime", "-m", "asrdata", "task=check", *corpus, "hydra.run.dir=out"]
        done = run(*command, cwd=tmp_path, ok=False, fresh=True, extras=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "asrdata.tasks.check.text" in imported and not imported & {"torch", "pytorch_lightning", "lightning"}
    problems = result_of(tmp_path / "out")["problems"]
    assert [(p["id"], p["kind"]) for p in problems] == [("u001", "truncated_audio"), ("u002", "unreadable_audio")]
    assert "(u001.flac)" in problems[0]["file"] and "hush" not in done.output + str(problems)
