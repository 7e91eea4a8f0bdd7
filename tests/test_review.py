"""`task=review`: its server, the commands that other tasks print, and the page in real Chromium."""

import asyncio
import contextlib
import errno
import io
import itertools
import json
import os
import random
import re
import shlex
import shutil
import subprocess
import sys
import threading
import urllib.error
import urllib.request
from urllib.parse import urlencode

import numpy as np
import pytest
import soundfile
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st
from sharding import Server as FileServer
from sharding import members_of, recordings, write_tar

import asrdata
import browser
from asrdata.core.tables import Ragged
from asrdata.errors import AsrDataError
from asrdata.runtime.job import Failed
from asrdata.tasks.review.browsing import histogram
from asrdata.tasks.review.index import containing
from asrdata.tasks.review.server import Server
from helpers import TINY, job, load_files, read_jsonl, talk, write_jsonl, write_manifest

OPEN = {"text": None, "exclude": False}
HOSTILE = '<img src=x onerror="alert(1)"></script><script>alert(2)</script> {{ 7*7 }} ${seed}'


class Client:
    def __init__(self, address):
        self.address = address
        self.root, self.token = address.split("?token=")

    def send(self, path, body=None, headers=None, **query):
        address = f"{self.root}{path}?{urlencode({'token': self.token} | query)}"
        request = urllib.request.Request(address, body and json.dumps(body).encode(), headers or {})
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=60) as response:
                return response.status, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.read()

    def get(self, path, **query):
        status, data = self.send(path, **query)
        assert status == 200, data
        return soundfile.read(io.BytesIO(data))[0] if path == "audio" else json.loads(data)

    def ids(self, **query):
        return [row["cells"]["id"] for row in self.get("rows", **query)["rows"]]

    def decide(self, row, seen=OPEN, **decision):
        return self.send("row", {"decision": OPEN | decision, "seen": seen}, row=row)[0]


@pytest.fixture
def review(tmp_path, monkeypatch):
    """Run the task in this process. Its server goes on in a thread until the test ends."""
    loop, runners, addresses = asyncio.new_event_loop(), [], []
    (thread := threading.Thread(target=loop.run_forever)).start()

    async def start(server, listener):
        runners.append(runner := web.AppRunner(server.app(), access_log=None))
        await runner.setup()
        await web.SockSite(runner, listener).start()
        addresses.append(server.address(listener.getsockname()[1]))

    def serve(server, listener, _):
        asyncio.run_coroutine_threadsafe(start(server, listener.dup()), loop).result(60)

    def started(*overrides):
        job(tmp_path / "review", "task=review", *overrides)
        return Client(addresses[-1])

    monkeypatch.setattr(Server, "serve", serve)
    monkeypatch.chdir(tmp_path)
    yield started
    for runner in runners:
        asyncio.run_coroutine_threadsafe(runner.cleanup(), loop).result(60)
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture(scope="module")
def chromium():
    if not browser.PROGRAM:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Install chromium-headless-shell.")
    with browser.chromium() as running:
        yield running
        assert not running.complaints


def listed(folder, rows):
    """Return the overrides for a manifest of synthetic speech, whose rows have these keys too."""
    path = write_manifest(folder / "corpus", "a", len(rows))
    write_jsonl(path, [row | more for row, more in zip(read_jsonl(path), rows, strict=True)])
    return ["corpus=manifest", f"corpus.train=[{path}]"]


def printed(capsys):
    (command,) = re.findall(r"^  asrdata task=review (.*)", capsys.readouterr().out, re.MULTILINE)
    return shlex.split(command)


@contextlib.contextmanager
def command_line(folder, *overrides):
    command = [sys.executable, "-m", "asrdata", "task=review", *overrides]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        (timeout := threading.Timer(120, process.kill)).start()
        try:
            yield process, next(line.strip() for line in process.stdout if "?token=" in line)
        finally:
            timeout.cancel()
            process.kill()


def test_a_wrong_transcript_is_found_heard_corrected_and_trained_on(chromium, tmp_path):
    train = write_manifest(tmp_path / "corpus", "a", 8)
    rows = read_jsonl(train)
    right, rows[5]["text"] = rows[5]["text"], "THIS ROW HAS THE TRANSCRIPT OF A FAR LONGER RECORDING " * 2
    overrides = ["corpus=manifest", f"corpus.train=[{write_jsonl(train, rows)}]", "corpus.corrections=fixes.jsonl"]
    with command_line(tmp_path, *overrides) as (server, address):
        (tab := chromium.open(address)).click("th button", "chars/s")
        tab.shows("#name", "a5")
        tab.send("Page.reload")
        tab.wait("performance.getEntriesByType('navigation')[0].type == 'reload' && audio.duration")
        assert tab.texts("tbody td:nth-child(2)")[0] == "a5" == tab.texts("#name")[0]
        assert tab.value("audio.duration") == pytest.approx(soundfile.info(train.parent / "a5.wav").duration, abs=1e-3)
        tab.press(" ")
        tab.wait("audio.ended && audio.played.end(0) > 0.2 && (audio.currentTime = 0.2)")
        assert tab.wait("$('.now').textContent") in rows[5]["text"].split()
        tab.press("e")
        tab.replace_text(right)
        tab.press("Enter")
        tab.shows("#done", "1 of 8 done")
        server.kill()
        assert server.wait(60)
    tab.wait("!isBusy")
    tab.press("x")
    tab.shows("#error", "NOT saved")
    with command_line(tmp_path, *overrides) as (server, again):
        (tab := chromium.open(f"{again}&status=corrected")).shows("#name", "a5")
        assert (tab.texts("#badge"), tab.value("$('#text').value")) == (["corrected"], right)
        server.terminate()
        assert "1 corrected, 0 confirmed, 0 excluded" in server.communicate(timeout=60)[0] and not server.returncode
    data = load_files(train, f"corpus.corrections={tmp_path}/fixes.jsonl")
    (batch,) = (batch for batch in data.train_dataloader() if "a5" in batch.ids)
    assert data.tokenizer.decode(batch.tokens[batch.ids.index("a5")].tolist()) == right
    token = address.partition("token=")[2].encode()
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and token in path.read_bytes()]


def test_every_decision_from_the_keyboard_across_pages(chromium, review, tmp_path):
    words = [{"word": "שלום", "start": 0.0}, {"word": "עולם", "start": 0.3}]
    rows = [{"text": "שלום עולם", "words": words}, {"text": "你好世界", "hypothesis": "你好世间"}, {}, {}]
    client = review(*listed(tmp_path, [{}] * 48 + rows))
    (tab := chromium.open(f"{client.address}&status=open&row=48")).shows("#name", "a48")
    assert tab.value("getComputedStyle($('#text')).direction") == "rtl"
    tab.wait("audio.duration && (audio.currentTime = 0.35)")
    tab.shows(".now", "עולם")
    tab.press("Enter")
    tab.wait("current.id == 'a49' && !isBusy")
    assert (tab.texts("#words del"), tab.texts("#other ins"), tab.texts("#words")) == (["界"], ["间"], ["你好世界 "])
    tab.press("h")
    tab.press("Enter", windowsVirtualKeyCode=229)  # which only ends the input method's composing
    assert tab.value("!isBusy && drafts.size")
    tab.press("Enter")
    tab.wait("current.id == 'a50' && !isBusy")  # the next page starts here, though two rows have left the selection
    tab.press("ч", code="KeyX")
    tab.wait("current.id == 'a51' && !isBusy")
    assert tab.texts("#done") == ["3 of 52 done"] and client.ids(status="excluded") == ["a50"]
    tab.press("u")
    tab.shows("#done", "2 of 52")
    tab.shows("#name", "a50")
    assert [
        (line["id"], line.get("text"), line.get("exclude")) for line in read_jsonl(tmp_path / "corrections.jsonl")
    ] == [
        ("a48", "שלום עולם", None),
        ("a49", "你好世间", None),
        ("a50", None, True),
        ("a50", None, False),
    ]


def test_hostile_text_stays_text_and_no_edit_is_lost_unseen(chromium, review, tmp_path, monkeypatch):
    row = dict.fromkeys(["id", "text", "hypothesis", "speaker", HOSTILE], HOSTILE) | {"__proto__": 1, "<b>": 2}
    client = review(*listed(tmp_path, [row, {}]))
    (tab := chromium.open(f"{client.address}&rare=1&{urlencode({'q': HOSTILE})}")).shows("#words", HOSTILE)
    tab.shows("#rarest", "onerror")
    tab.shows("#charts", HOSTILE)
    assert tab.texts("tbody td").count(HOSTILE) == 5 and len(tab.texts("script, img, b")) == 2

    tab.press("e")
    tab.replace_text("mine")
    assert client.decide(0, text="from another tab") == 200
    tab.click("tbody tr")  # the text that was typed before must not replace it unasked
    tab.shows("#badge", "corrected")
    tab.press("Enter")
    tab.shows("#error", "from another tab")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (_ for _ in ()).throw(OSError(errno.ENOSPC, "No space left")))
        tab.wait("!isBusy")
        tab.press("Enter")
        tab.shows("#error", "No space left")
    assert tab.texts("#saved") == ["Not saved yet"] and client.get("row", row=0)["text"] == "from another tab"
    tab.wait("!isBusy")
    tab.press("Enter")
    tab.shows("#saved", "Saved")
    assert client.get("row", row=0)["text"] == "mine" and tab.value("$('#error').hidden")

    tab.click("#filters button")
    tab.shows("#selected", "2 rows")
    tab.wait("$('#charts').textContent.includes('speaker 2')")
    tab.click(".histogram button:enabled")
    tab.shows("#selected", "1 row")
    assert "&in." in tab.value("location.search")


def test_nobody_else_gets_in(review, tmp_path):
    client, other = review(*listed(tmp_path, [{}, {}])), "localhost.example"
    body = {"decision": {"text": "x", "exclude": False}, "seen": OPEN}
    for path, sent in [("", None), ("rows", None), ("charts", None), ("rarest", None), ("audio", None), ("row", body)]:
        strangers = [{"Host": other}, {"Origin": f"http://{other}"}, {"Origin": "null"}, {"Origin": "http://127.0.0.1"}]
        assert {client.send(path, sent, headers, row=0)[0] for headers in strangers} == {403}
        assert {client.send(path, sent, row=0, token=token)[0] for token in ("", "é", client.token[:-1])} == {403}
    assert not (tmp_path / "corrections.jsonl").read_text() and client.root.startswith("http://127.0.0.1:")
    assert client.send("row", body, {"Host": "localhost:9", "Origin": "http://localhost:9"}, row=0)[0] == 200
    assert [client.send("audio", row=row)[0] for row in (-1, 2, tmp_path / "corpus/a0.wav")] == [422, 422, 400]
    assert client.send("corpus/a0.wav")[0] == 404
    assert [client.decide(1, text=text) for text in (7, "\ud800", "x" * 10**6)][:2] == [400, 422]
    assert len(read_jsonl(tmp_path / "corrections.jsonl")) == 1


def test_sorting_filtering_and_the_rarest_follow_the_corrections(review, tmp_path):
    texts, scores = ["Straße one", "one two", "two, one", "gone ¶"], ["0.5", "", "10", "9"]
    rows = [{"text": t, "snr": s, "speaker": f"S{n // 2}"} for n, (t, s) in enumerate(zip(texts, scores, strict=True))]
    client = review(*listed(tmp_path, rows))
    assert (client.ids(sort="-snr"), client.ids(sort="text")) == (["a2", "a3", "a0", "a1"], ["a3", "a1", "a0", "a2"])
    assert (client.ids(q="STRASSE"), client.ids(q="s1"), client.ids(word="one", sort="-id")[0]) == (
        ["a0"],
        ["a2", "a3"],
        "a2",
    )
    assert client.ids(**{"in.snr": "9,10", "is.speaker": "S1"}) == ["a3"] and not client.ids(**{"is.speaker": "S"})
    charts = client.get("charts")
    seconds = sum(soundfile.info(tmp_path / f"corpus/a{n}.wav").duration for n in (0, 1))
    assert {one["value"]: one["hours"] for one in charts["groups"][0]["largest"]}["S0"] == pytest.approx(seconds / 3600)
    assert {one["column"]: sum(one["counts"]) for one in charts["histograms"]} == {"snr": 3, "duration": 4, "rate": 4}

    assert client.decide(3, text=" zwölf\n") == client.decide(0, exclude=True) == 200
    rare = {kind: {one["value"]: one["count"] for one in some} for kind, some in client.get("rarest").items()}
    assert rare["word"] == {"zwölf": 1, "one": 2, "two": 2} and "¶" not in rare["character"]
    assert client.ids(q="ZWÖ") == client.ids(character="ö") == ["a3"] and not client.ids(character="¶")
    with (tmp_path / "corrections.jsonl").open("a") as file:
        file.write('{"id": "a1", "text": "typed in an editor"}')
    assert client.decide(1, text="late") == 409 and client.decide(2, text=texts[2]) == 200
    assert client.get("rows")["counts"] == {"open": 0, "confirmed": 1, "corrected": 2, "excluded": 1, "other audio": 0}
    shutil.copy(tmp_path / "corpus/a1.wav", tmp_path / "corpus/a3.wav")
    assert review("corpus=manifest", "corpus.train=[corpus/a.jsonl]").ids(status="other audio") == ["a3"]


def test_an_export_of_corrected_segments_is_no_other_audio(review, tmp_path):
    corpus = listed(tmp_path, [{"id": "cut", "offset": 0.1, "duration": 0.2}])
    assert review(*corpus).decide(0, text="new") == 200
    job(tmp_path / "job", "task=export", "task.dir=export", "corpus.corrections=corrections.jsonl", *corpus)
    assert review("corpus=parquet", "corpus.root=export", "corpus.train=[a]").ids(status="open") == ["cut"]


def test_a_decimal_comma_makes_a_number_unless_it_may_mark_thousands(review, tmp_path):
    cells = zip(["10,5", "9", "-0,25", ""], ["1,200", "900", "2,000", ""], strict=True)
    client = review(*listed(tmp_path, [{"snr": snr, "views": views} for snr, views in cells]))
    assert client.ids(sort="snr") == ["a2", "a1", "a0", "a3"] and client.ids(**{"in.snr": "10,11"}) == ["a0"]
    assert "views" not in client.get("rows")["numbers"]


def test_a_row_plays_its_own_span_and_channel(review, tmp_path):
    speech = np.resize(talk(random.Random(0), 3)[0], 70 * 16000)
    soundfile.write(tmp_path / "call.wav", np.stack([speech * 0, speech], 1), 16000)
    rows = [{"offset": 2.5, "duration": 1.0, "words": [{"word": "b", "start": 3.0}]}, {"offset": 4, "duration": 65.0}]
    rows = [{"audio": "call.wav", "text": "a b c", "channel": 1} | row for row in rows]
    client = review("corpus=manifest", f"corpus.train=[{write_jsonl(tmp_path / 'call.jsonl', rows)}]")
    assert np.allclose(client.get("audio", row=0), speech[40000:56000], atol=1e-4)
    assert np.allclose(client.get("audio", row=1, piece=1), speech[64 * 16000 : 69 * 16000], atol=1e-4)
    assert client.get("row", row=0)["starts"] == [0, 0.5, 0.75]


@pytest.fixture(scope="module")
def model(small, tmp_path_factory):
    job(folder := tmp_path_factory.mktemp("model"), *small, *TINY, "recipe.learning_rate=1e-6")
    return [f"ckpt_path={folder}/checkpoints/best.ckpt", "trainer.accelerator=cpu"]


def test_what_the_tasks_write_opens_by_the_command_that_they_print(review, model, tmp_path, capsys):
    corpus = listed(
        tmp_path, [{"id": "a0", "offset": 0.1, "duration": 0.3, "channel": 0, "model_labelled": True}, {}, {}]
    )
    job(tmp_path / "audit", "task=audit", *model, *corpus)
    suspects = read_jsonl(tmp_path / "audit/suspects.jsonl")
    for number, overrides in enumerate([printed(capsys), ["corpus=manifest", "corpus.train=[audit/suspects.jsonl]"]]):
        rows = (client := review(*overrides)).get("rows")["rows"]
        assert [(row["cells"]["id"], row["cells"]["score"]) for row in rows] == [
            (s["id"], s["score"]) for s in suspects
        ]
        row = client.get("row", row=client.ids().index("a0"))
        assert "".join(word for word, _ in row["other"]["words"]).strip() == suspects[row["row"]]["hypothesis"]
        assert client.decide(row["row"], row["decision"], text=f"take {number}") == 200
        manifest = (
            asrdata.load(*corpus, "corpus.corrections=corrections.jsonl").pipeline.rows("train").splits[0].manifest
        )
        assert (manifest.texts.text(0), manifest.columns(0)) == (f"take {number}", {"model_labelled": False})

    for folder in ("audit", "afresh"):  # the first has the parts of the uncorrected rows
        job(tmp_path / folder, "task=audit", *model, *corpus, "corpus.corrections=corrections.jsonl")
        printed(capsys)
    assert suspects != read_jsonl(tmp_path / "audit/suspects.jsonl") == read_jsonl(tmp_path / "afresh/suspects.jsonl")

    job(tmp_path / "eval", "task=eval", *model)  # on the checkpoint's own corpus
    scored, cells = read_jsonl(tmp_path / "eval/hypotheses.jsonl"), review(*printed(capsys)).get("rows")["rows"]
    assert [row["cells"]["error_rate"] for row in cells] == [row["unit_errors"] / row["units"] for row in scored]

    job(folder := tmp_path / "l'été ${x}", "task=transcribe", *model, *corpus)
    row = (client := review(*printed(capsys))).get("row", row=1)
    assert row["other"]["name"] == "reference" and "confidence" in row["cells"]
    assert client.decide(1, text="As it was said.") == client.decide(2, exclude=True) == 200
    fixes = {"corpus.corrections": folder / "corrections.jsonl", "task.format": "srt"}
    job(folder, "task=transcribe", *model, *corpus, fixes)
    assert "As it was said." in (folder / "srt/a1.srt").read_text() and not (folder / "srt/a2.srt").exists()


def test_a_corpus_that_fails_its_check_opens_and_can_be_fixed(review, tmp_path, capsys):
    corpus = listed(tmp_path, [{}, {"text": None}, {"duration": "long"}, {}])
    (tmp_path / "corpus/a3.wav").unlink()
    with pytest.raises(Failed) as failure:
        job(tmp_path / "check", "task=check", *corpus)
    (tmp_path / "check/result.json").write_text(json.dumps(failure.value.result))  # as the command line does
    client = review(*printed(capsys))
    rows = {row["cells"]["id"]: row["row"] for row in client.get("rows")["rows"]}
    assert sorted(rows) == ["a1", "a2", "a3"] and client.ids(**{"is.problem": "missing_transcript"}) == ["a1"]
    assert b"does not exist" in client.send("audio", row=rows["a3"])[1] and len(client.get("audio", row=rows["a1"]))
    client.decide(rows["a1"], text="ONE")
    assert client.decide(rows["a2"], exclude=True) == client.decide(rows["a3"], exclude=True) == 200
    assert not job(tmp_path / "again", "task=check", *corpus, "corpus.corrections=corrections.jsonl")["errors"]


def test_shards_behind_a_url_in_a_mix(review, tmp_path, capsys):
    write_tar(tmp_path / "served/a.tar.gz", members_of(some := recordings(3)), "w:gz")
    said = write_jsonl(tmp_path / "said.jsonl", [{"id": f"far/{one.id}", "text": "Hello"} for one in some])
    with FileServer(tmp_path / "served") as files:
        mix = [
            "corpus=mix",
            f"++corpus.parts={{far:{{kind:webdataset,root:'{files.url}'}}}}",
            "corpus.test=[far/a.tar.gz]",
        ]
        job(tmp_path / "before", "task=score", f"task.hypotheses={said}", *mix)
        client = review(*printed(capsys))
        assert np.allclose(client.get("audio", row=1), soundfile.read(io.BytesIO(some[1].data))[0], atol=1e-4)
        assert client.decide(1, text=client.get("row", row=1)["other"]["text"]) == client.decide(2, exclude=True) == 200
        fixes = "corpus.corrections=corrections.jsonl"
        (scores,) = job(tmp_path / "after", "task=score", f"task.hypotheses={said}", *mix, fixes)["splits"].values()
    assert (scores["corrected_references"], scores["utterances"], scores["left_out"]) == (1, 2, 1)
    assert scores["words"] - scores["word_errors"] == 1


@pytest.mark.parametrize(
    ("override", "cause"),
    [
        ("corpus.corrections=corpus/a.jsonl", "a plain file of its own"),
        ("corpus.corrections=corpus/a0.wav/fixes.jsonl", "Cannot write"),
        ("task.scores=corpus/a.jsonl", 'needs an "id"'),
        ("task.scores=mistyped.jsonl", "is not a file"),
        ("data=text", "for data=speech"),
    ],
)
def test_mistakes_are_named(review, tmp_path, override, cause):
    with pytest.raises(AsrDataError, match=cause):
        review(*listed(tmp_path, [{}]), override)


@given(st.lists(st.text("aб語", max_size=5), max_size=9), st.text("aб語", min_size=1, max_size=3))
def test_a_search_agrees_with_python(texts, wanted):
    assert containing(Ragged.from_strings(texts), wanted).tolist() == [wanted in text for text in texts]


@given(st.lists(st.floats(-1e12, 1e12) | st.integers(-9, 9).map(lambda tenths: tenths / 10), min_size=1, max_size=9))
def test_a_bar_selects_the_rows_that_it_counts(values):
    edges, counts = histogram(np.array([*values, np.nan]), min(values), max(values)).values()
    assert counts == [sum(low <= value < high for value in values) for low, high in itertools.pairwise(edges)]
    assert sum(counts) == len(values) and len(counts) <= 24
