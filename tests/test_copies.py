"""Copies of audio, as `task=check` finds them, on real speech."""

import subprocess

import numpy as np
import pytest
import soundfile

from asrdata.audio import Clip, resample
from asrdata.audio.copies import find_copies
from asrdata.audio.decode import decode
from asrdata.audio.fingerprint import Fingerprinter
from asrdata.core.tables import Ragged
from asrdata.runtime.job import Failed
from helpers import job, write_jsonl

RATE = 16000


@pytest.fixture(scope="module")
def speech(shared):
    """Sentences of at least 5 s, with their words."""
    listings = sorted((shared / "LibriSpeech/test-other").glob("*/*/*.trans.txt"))
    lines = [(one, *line.split(" ", 1)) for one in listings for line in one.read_text().splitlines()]
    found = [(soundfile.read(one.with_name(f"{name}.flac"), dtype="float32")[0], text) for one, name, text in lines]
    return [(samples, text) for samples, text in found if len(samples) > 5 * RATE]


def fingerprint(samples, block=10**9):
    fingerprinter = Fingerprinter(RATE)
    for first in range(0, len(samples), block):
        fingerprinter.add(samples[first : first + block])
    return fingerprinter.finish()


def check(folder, *overrides, **splits):
    """Each row is a file's name, its samples, its text and perhaps ffmpeg's options. Return the problems by kind."""
    for role, rows in splits.items():
        for name, samples, _, *options in rows:
            soundfile.write(raw := folder / ("raw.wav" if options else name), samples, RATE)
            if options:
                subprocess.run(
                    ["ffmpeg", "-v", "error", "-y", "-i", raw, *options, folder / name], check=True, timeout=60
                )
        listed = write_jsonl(folder / f"{role}.jsonl", [{"audio": name, "text": text} for name, _, text, *_ in rows])
        overrides = (*overrides, f"corpus.{role}=[{listed}]")
    try:
        result = job(folder / "check", "task=check", "corpus=manifest", *overrides)
    except Failed as failure:
        result = failure.result
    kinds = ("shared_audio", "duplicate_audio", "shared_text")
    return [{p["id"] or p["split"]: p["message"] for p in result["problems"] if p["kind"] == kind} for kind in kinds]


def test_copies_are_found_and_excluded_from_training(tmp_path, speech):
    waves, texts = zip(*speech, strict=True)
    test = [(f"t{number}.flac", waves[number], texts[number]) for number in range(6)]
    train = [
        ("mp3.mp3", waves[0], texts[0].title() + "!", "-b:a", "32k"),
        ("quiet.wav", 0.05 * waves[1][12_345 : 12_345 + 2 * RATE], "some of it"),
        ("phone.wav", waves[2], "other words", "-ar", "8000", "-c:a", "pcm_mulaw"),
        ("long.opus", np.concatenate([waves[10], waves[3], waves[11], waves[12]]), "a talk", "-b:a", "24k"),
        ("overlap.wav", np.concatenate([waves[13], waves[4][: 3 * RATE]]), f"{texts[13]} {texts[4][:50]}"),
        ("part.flac", waves[11], texts[11]),  # which the long one holds too, and which is not evaluated
        ("clean.flac", waves[14], texts[14]),
        ("twice.wav", waves[14], texts[14]),
        *((f"many{number}.wav", waves[5][number * 37 :], "again") for number in range(1, 14)),
    ]
    shared, duplicates, sentences = check(tmp_path, train=train, test=test)
    many = {f"many{number}": "t5" for number in range(1, 14)}
    expected = {"mp3": "t0", "quiet": "t1", "phone": "t2", "long": "t3", "overlap": "t4"} | many
    assert {name: message.split("a copy of ")[1][:2] for name, message in shared.items()} == expected
    assert shared["long"].startswith(f"from {len(waves[10]) / RATE:.1f} s on")
    assert duplicates.keys() - many.keys() == {"part", "twice"}
    assert sentences == {"test": "16.7% of its sentences (1 of 6) are also trained on"}

    again = check(
        tmp_path, f"corpus.exclude={(tmp_path / 'check/exclude.txt').rename(tmp_path / 'x')}", train=train, test=test
    )
    assert [list(found) for found in again] == [[], ["twice"], []]
    assert not {f"t{number}" for number in range(6)} & set((tmp_path / "x").read_text().split())


@pytest.mark.parametrize("name", ["jazz", "song_with_vocals"])
def test_hold_music_and_silence_are_no_copies(tmp_path, shared, speech, name):
    music = resample(*decode(Clip(str(shared / f"recordings/nonspeech/{name}.ogg"))), RATE)[5 * RATE : 17 * RATE] / 2
    room = np.random.default_rng(0).normal(0, 0.002, 8 * RATE).astype(np.float32)
    shapes = [(music, None), (None, music), (room, None), (None, room), (music, None, music), (0 * room, None)]
    rows = []
    for number, ((samples, text), parts) in enumerate(zip(speech, shapes * 2, strict=False)):
        joined = np.concatenate([samples[: 2 * RATE] if part is None else part for part in parts])
        rows.append((f"r{number}.wav", joined, text[:30]))
    assert check(tmp_path, train=[*rows[:6], ("music.wav", music, "[music]")], test=rows[6:]) == [{}, {}, {}]


def test_another_take_of_the_same_words_is_no_copy(tmp_path, shared):
    root = shared / "an4"
    said = {}
    for line in (root / "etc/an4_train.transcription").read_text().splitlines():
        text, _, name = line.rstrip(")").rpartition("(")
        said.setdefault((text, name.split("-")[1]), []).extend(root.glob(f"wav/*/{name.split('-')[1]}/{name}.*"))
    takes = [files for files in said.values() if len(files) > 1]
    train, test = ([(f"{one[n].stem}.wav", decode(Clip(str(one[n])))[0], "yes") for one in takes] for n in (0, 1))
    assert takes and check(tmp_path, train=train, test=test)[:2] == [{}, {}]


def test_excluding_the_copies_of_held_out_rows_passes_the_check(tmp_path, speech):
    rows = [
        (f"{kind}{n}.wav", speech[n][0][37 * len(kind) : 2 * RATE], "words") for n in range(5) for kind in ("a", "bb")
    ]
    shared, _, _ = check(tmp_path, "corpus.dev_fraction=0.3", train=rows)
    assert shared and not any("-0.0" in message for message in shared.values())
    exclude = f"corpus.exclude={(tmp_path / 'check/exclude.txt').rename(tmp_path / 'x')}"
    again, duplicates, _ = check(tmp_path, "corpus.dev_fraction=0.3", exclude, train=rows)
    assert not again and not {name[-1] for name in shared} & {name[-1] for name in duplicates}


def test_rows_that_overlap_are_found_in_a_script_with_few_letters_a_second(tmp_path, shared, speech):
    wave = soundfile.read(shared / "recordings/languages/zh_aishell.wav")[0]
    train = [
        ("early.wav", np.concatenate([speech[0][0][: 3 * RATE], wave]), "今天的天气真不错啊广州市房地产中介协会分析")
    ]
    test = [
        ("late.wav", np.concatenate([wave, speech[1][0][: 3 * RATE]]), "广州市房地产中介协会分析价格还将继续上涨呢")
    ]
    assert list(check(tmp_path, train=train, test=test)[0]) == ["early"]


def test_blocks_and_passes_change_nothing(speech):
    waves = [samples for samples, _ in speech[:12]]
    whole, in_blocks = fingerprint(waves[0]), fingerprint(waves[0], 777)
    assert len(whole) == len(in_blocks) and (whole == in_blocks).mean() > 0.95
    rows = [
        *map(fingerprint, waves),
        *(fingerprint(wave[RATE + 55 :]) for wave in waves[::3]),
        fingerprint(waves[0][:9]),
    ]
    prints, order = Ragged(np.concatenate(rows), np.cumsum([0, *map(len, rows)])), np.arange(len(rows))
    for size in (10**9, 3000):
        found = sorted((copy.row, copy.other, round(copy.start, 1)) for copy in find_copies(prints, order, size))
        assert found == [(12 + number, 3 * number, 1.0) for number in range(4)]
