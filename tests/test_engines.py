"""The runner and its engines: the same files wherever the chunks run, and whatever is lost on the way."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import soundfile
import torch
from hypothesis import given
from hypothesis import strategies as st
from sharding import members_of, recordings, write_tar

from asrdata.core import parallel
from asrdata.core.engine import Done, Engine, ModelNeeds, Stage
from asrdata.core.local import LocalEngine
from asrdata.core.ranks import RankEngine
from asrdata.core.runner import PartFiles, cut_by_seconds, run_rows
from asrdata.errors import AsrDataError, ConfigError, DataError
from asrdata.recipes.ctc import Ctc
from asrdata.runtime.job import Failed
from asrdata.transcribing.writing.corrections import write_keeping_corrections
from helpers import DDP, ROOT, TINY, job, read_jsonl, result_of, talk, write_jsonl, write_manifest
from interpreters import PROGRAMS

# Ray is started only where nothing but the loopback can be reached. All that it leaves ends with the namespace.
ISOLATED = ["unshare", "-r", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", 'ip link set lo up && "$@"', "-"]


@pytest.fixture
def squares(monkeypatch):
    monkeypatch.syspath_prepend(PROGRAMS)
    return __import__("chunk_work").squares


@pytest.fixture(scope="module")
def model(small, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    job(folder, *small, *TINY, "recipe.learning_rate=1e-6")
    return [f"ckpt_path={folder}/checkpoints/best.ckpt", "trainer.accelerator=cpu", "batching.eval_batch_size=3"]


def files(folder, pattern="[!.]*"):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob(pattern) if path.is_file()}


def lines(path):
    return path.read_text().split()


@given(st.lists(st.floats(0, 5000), min_size=1, max_size=60), st.integers(1, 50))
def test_every_chunk_and_row_is_given_out_once(sizes, workers):
    stage = Stage(description="", work=print, chunks=sizes, sizes=sizes, name=str)
    bundles = list(stage.bundles(lambda: workers))
    assert [number for bundle in bundles for number in bundle] == list(range(len(sizes)))
    assert all(len(bundle) == 1 or sum(sizes[n] for n in bundle) <= stage.bundle_size + 1e-6 for bundle in bundles)
    runs = cut_by_seconds(rows := np.arange(len(sizes)), np.array(sizes), 600)
    assert all(map(len, runs)) and np.array_equal(np.concatenate(runs), rows)


def test_only_a_job_that_is_worth_it_starts_processes(squares, tmp_path, monkeypatch):
    monkeypatch.setattr("asrdata.core.local.available_cores", lambda: 8)
    for count, processes in ((15, 1), (30, 3)):
        pids = {pid for _, pid, _ in squares(LocalEngine(), tmp_path, count).values()}
        assert len(pids) == processes and (os.getpid() in pids) == (processes == 1)


@pytest.mark.parametrize("workers", [None, 1, 3])
def test_a_model_whose_results_depend_on_its_threads_always_has_one(monkeypatch, workers):
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.setattr("asrdata.core.local.available_cores", lambda: 8)
    monkeypatch.setattr("asrdata.core.local.free_memory", lambda: 5 << 30)
    before, seen = torch.get_num_threads(), set()

    def work(chunks, report):
        report(Done(60 * len(chunks), (os.getpid(), torch.get_num_threads())))

    torch.set_num_threads(2)
    stage = Stage(
        description="", work=work, chunks=range(9), sizes=[60] * 9, name=str, model=ModelNeeds(1 << 30, False)
    )
    LocalEngine(workers=workers).run(stage, seen.add)
    torch.set_num_threads(before)
    assert [threads for _, threads in seen] == [1] * (workers or 2)  # only two fit the memory


def test_each_gpu_has_one_worker_which_opens_its_model_once(squares, tmp_path):
    (engine := LocalEngine()).devices = ["cuda:0", "cuda:1"]
    found = squares(engine, tmp_path, 2400, model=ModelNeeds(1000, False))
    assert sorted(device for _, device in {one[1:] for one in found.values()}) == engine.devices
    assert len(lines(tmp_path / "opened")) == 2
    assert len(lines(tmp_path / "bundles")) < 70  # in 40 hours, and each starts the loader cold


def test_a_lost_worker_is_replaced_and_a_chunk_that_kills_is_named(squares, tmp_path):
    found = squares(LocalEngine(workers=2), tmp_path / "once", fatal=1)
    assert {number: square for number, (square, *_) in found.items()} == {number: number**2 for number in range(20)}
    with pytest.raises(AsrDataError, match="died each time that it was given 1.wav"):
        squares(LocalEngine(workers=2), tmp_path / "always", fatal=1, always=True)
    assert len(lines(tmp_path / "always/deaths")) == 4


def test_a_bad_file_is_tried_and_named_once(squares, tmp_path, caplog):
    with pytest.raises(DataError, match="^5.wav is junk.$"):
        squares(LocalEngine(workers=3), tmp_path, bad=5)
    assert len(lines(tmp_path / "refusals")) == 1 and caplog.messages == ["Looking at 5.wav"]


def test_there_is_one_bar_in_hours(squares, tmp_path, monkeypatch, capfd):
    monkeypatch.setattr(parallel, "_FIRST_LINE_SECONDS", 1e-9)
    monkeypatch.setattr(parallel, "_LINE_SECONDS", 0)
    monkeypatch.setattr("asrdata.core.engine.progress", lambda *a, **k: parallel.progress(*a, **k, mininterval=0))
    squares(LocalEngine(workers=2), tmp_path, 30, fatal=1)
    shown = [line.split() for line in capfd.readouterr().err.splitlines() if "died" not in line]
    assert {(line[0], *line[2:5]) for line in shown} == {("Squaring:", "of", "0.50", "hours,")}
    assert shown[-1][1] == "0.50"


class Ramps:
    """Each row's result holds an array, and the size of the chunk that it was in."""

    keys, seconds, name = np.arange(100, 120, dtype=np.uint64), np.full(20, 10.0), str

    def __init__(self, stop_at=None):
        self.stop_at, self.done = stop_at, []

    def chunks(self, rows):
        return ((some, some.tolist()) for some in np.array_split(rows, 4))

    def work(self):
        def work(chunks):
            for rows in chunks:
                if self.stop_at in rows:
                    raise KeyboardInterrupt
                self.done += rows
                yield [[np.arange(row, dtype=np.uint32), len(rows)] for row in rows]

        return work


def test_a_resumed_job_has_the_chunks_of_one_that_was_never_stopped(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        run_rows(Ramps(stop_at=12), PartFiles(tmp_path), Engine(), "")
    run_rows(resumed := Ramps(), parts := PartFiles(tmp_path), Engine(), "")
    assert resumed.done == list(range(10, 20))
    for row, (array, size) in zip(range(19, -1, -1), parts.read(Ramps.keys[::-1]), strict=True):
        assert (array.dtype, array.tolist(), size) == (np.uint32, list(range(row)), 5)


def test_the_first_rank_gets_a_part_that_another_wrote_before_a_kill(tmp_path):
    def run(rank, job):
        def gather(value):
            shares[rank] = value
            barrier.wait()
            gathered = deepcopy(shares)
            barrier.wait()
            return gathered

        run_rows(job, PartFiles(tmp_path / str(rank)), RankEngine(rank, 2, gather), "")

    shares, barrier, jobs = [None, None], threading.Barrier(2, timeout=20), [Ramps(), Ramps()]
    run_rows(Ramps(), PartFiles(tmp_path / "1"), Engine(), "")
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(run, range(2), jobs))
    assert not jobs[1].done and len(jobs[0].done) == 10
    assert [len(array) for array, _ in PartFiles(tmp_path / "0").read(Ramps.keys)] == list(range(20))


@pytest.mark.parametrize(
    "task, made",
    [
        (["task=export", "task.dir=out", "task.format=webdataset", "task.shards=3"], "*.tar"),
        (["task=export", "task.dir=out", "task.format=manifest", "task.shards=3"], "[!.]*.jsonl"),
        (["task=prepare", "store=lmdb", "store.dir=out", "store.shards=3"], "data.mdb"),
    ],
)
def test_exports_and_stores_are_the_same_from_any_number_of_workers(small, tmp_path, monkeypatch, task, made):
    monkeypatch.chdir(tmp_path)
    seen = []
    for workers in (1, 3):
        job(tmp_path / "job", *task, *small, f"engine.workers={workers}")
        seen.append(files(tmp_path / "out", made))
        shutil.rmtree(tmp_path / "out")
    assert seen[0] == seen[1] and len(seen[0]) >= 3


def test_a_killed_check_resumes_and_finds_the_same_on_any_number_of_workers(tmp_path, monkeypatch, capsys):
    command = ["task=check", "corpus=manifest", f"corpus.train=[{write_manifest(tmp_path, 'a', 30)}]"]
    (tmp_path / "a2.wav").write_text("junk")
    os.truncate(tmp_path / "a25.wav", 5000)
    with pytest.raises(Failed, match="2 error"):
        job(tmp_path / "alone", *command, "engine.workers=1")
    with monkeypatch.context() as patched, pytest.raises(SystemExit):
        patched.setattr("asrdata.core.engine.progress", lambda *_, **__: Interrupting())
        job(tmp_path / "first", *command, f"resume.dir={tmp_path}/run")
    with pytest.raises(Failed) as resumed:
        job(tmp_path / "second", *command, f"resume.dir={tmp_path}/run", "engine.workers=2")
    with pytest.raises(Failed) as alone:
        job(tmp_path / "alone", *command, "engine.workers=1")
    assert resumed.value.result == alone.value.result and "Resuming: 6 of 30" in capsys.readouterr().out


class Interrupting:
    """A progress bar at which the user presses Ctrl-C."""

    disable, n = False, 0
    __enter__, __exit__ = lambda self: self, lambda *_: None

    def update(self, _):
        raise KeyboardInterrupt


def test_decoding_tasks_write_the_same_files_on_two_workers_of_which_one_dies(model, tmp_path, monkeypatch):
    (root := tmp_path / "talks").mkdir()
    for number in range(4):
        soundfile.write(root / f"talk{number}.flac", talk(random.Random(number), 5)[0], 16000)
    transcribe, corpus = Ctc.transcribe, ["corpus=folder", f"corpus.root={root}"]

    def noting(self, batch):
        with (tmp_path / "pids").open("a") as file:
            print(os.getpid(), file=file)
        if os.getpid() != driver and len(lines(tmp_path / "pids")) > 2 and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return transcribe(self, batch)

    def both(task, *overrides):
        seen = []
        for workers in (1, 2):
            (tmp_path / "pids").write_text("")
            job(out := tmp_path / "out", f"task={task}", *model, *corpus, *overrides, f"engine.workers={workers}")
            seen.append({name: data for name, data in files(out).items() if name.stem not in ("timing", "resolved")})
            shutil.rmtree(out)
        assert seen[0] == seen[1] and len(set(lines(tmp_path / "pids")) - {str(driver)}) >= 2
        return seen[0]

    driver = os.getpid()
    monkeypatch.setattr(Ctc, "transcribe", noting)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    written = both("transcribe", "task.max_seconds=3", "task.format=[txt,srt]")
    assert (tmp_path / "died").exists()
    for number in range(4):
        (root / f"talk{number}.txt").write_bytes(written[Path(f"txt/talk{number}.txt")])
    assert len(both("audit", "batching.eval_batch_size=1")[Path("suspects.jsonl")].splitlines()) == 4


def test_the_engine_and_ddp_cannot_both_divide_a_job(model, tmp_path):
    with pytest.raises(ConfigError, match="Leave out trainer=ddp"):
        job(tmp_path, "task=transcribe", *model, *DDP, "engine.workers=2")
    with pytest.raises(ConfigError, match="Replace trainer.devices"):
        job(tmp_path, "task=transcribe", *model, "trainer.devices=1", "engine=ray", "engine.address=head")


def test_merging_transcripts_holds_only_the_corrected_ones(tmp_path):
    def rows(count):
        for number in range(count):
            yield {"id": f"a{number}", "recording": f"a{number}", "audio_filepath": "a.wav", "text": "word " * 4000}

    write_keeping_corrections(path := tmp_path / "transcripts.jsonl", rows(300))
    first, _, *others = read_jsonl(path)
    write_jsonl(path, [first | {"text": "mine"}, *others])
    tracemalloc.start()
    assert write_keeping_corrections(path, rows(400)) == 2
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [row["text"] for row in read_jsonl(path)] == ["mine", *["word " * 4000] * 398]
    assert peak < path.stat().st_size / 3


@pytest.mark.parametrize("address", ["head", "ray://head:10001", "head:99999"])
def test_an_address_that_is_none_is_refused(small, tmp_path, address):
    with pytest.raises(ConfigError, match="auto or HOST:PORT"):
        job(tmp_path, "task=check", *small, "engine=ray", f"engine.address={address}")


def on_ray(folder, *arguments):
    pytest.importorskip("psutil")
    if not (shutil.which("unshare") and subprocess.run([*ISOLATED, "true"], timeout=60).returncode == 0):
        pytest.skip("No network namespace can be made here.")
    variables = {"PYTHONPATH": f"{PROGRAMS}:{ROOT / 'tests'}", "RAY_USAGE_STATS_ENABLED": "0"}
    if arguments[0] == "cluster":  # or its nodes would look for a route to the internet, to learn their address
        variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}
    command = [*ISOLATED, sys.executable, PROGRAMS / "on_ray.py", *arguments]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 300}
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, **options)
    assert done.returncode == 0, done.stdout[-6000:]
    return json.loads((folder / "seen.json").read_text()) | {"output": done.stdout}


def test_a_ray_that_we_start_is_private_and_redoes_what_is_lost(tmp_path):
    seen = on_ray(tmp_path, "private")
    assert {number: one[0] for number, one in seen["squares"].items()} == {str(n): n**2 for n in range(20)}
    assert len(opened := lines(tmp_path / "lost/opened")) == len(set(opened)) <= 3 and lines(tmp_path / "lost/deaths")
    assert {one.partition("@")[2] for one in opened} <= {"5", "7"}
    assert {device for *_, device in seen["squares"].values()} == {"cuda:0"}
    assert seen["given up"] == [0] and len(lines(tmp_path / "given up/deaths")) == 2
    assert seen["bad"] == "3.wav is junk." and len(lines(tmp_path / "bad/refusals")) == 1
    assert "died each time that it was given 0.wav" in seen["fatal"] and "Looking at 3.wav" in seen["output"]
    assert seen["listening"] and set(seen["listening"]) <= {"127.0.0.1", "::ffff:127.0.0.1", "::1"}
    assert "gcs_server" in str(seen["commands"]) and "dashboard.py" not in str(seen["commands"])
    assert "token" in seen["stranger"].lower()
    assert "no ray._private.node.Node.start_api_server" in seen["changed"][0] and "loopback" in seen["changed"][1]


def test_a_node_that_joins_gives_the_local_engines_files(model, tmp_path):
    write_manifest(served := tmp_path / "served", "a", 6)
    for number in range(2):
        write_tar(served / f"{number}.tar", members_of(recordings(8)[number::2]))
    with tempfile.TemporaryDirectory(dir="/tmp") as logs:  # a socket's path must be short
        seen = on_ray(tmp_path, "cluster", served, logs, *model)
        assert not any(b"hunter2" in data for data in files(Path(logs)).values()) and "hunter2" not in seen["output"]
    assert (
        files(tmp_path / "export") == files(tmp_path / "export-here") and len(files(tmp_path / "export", "*.tar")) == 3
    )
    ours, theirs = (files(tmp_path / name, "[!.]*.jsonl") for name in ("transcribed", "transcribed here"))
    assert ours == theirs and result_of(tmp_path / "transcribed")["recordings"] == 8
    assert f"does not see the folder {tmp_path}/own/export" in seen["unshared"] and not files(tmp_path / "own")
