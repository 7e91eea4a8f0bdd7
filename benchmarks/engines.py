"""The engines. It runs itself in a network namespace, which needs Linux, `unshare` and `ip`.

python benchmarks/engines.py nodes        two Ray nodes and an S3 server, and one node is killed; needs `rclone`
python benchmarks/engines.py workers [N]  one worker against two, on N copies of 100 s of audio
python benchmarks/engines.py scale        what the driver costs, and so what limits a million hours
"""

import gc
import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from unittest.mock import patch

import psutil

from measure import show
from recordings import clips, joined

WHISPER, CTC = "openai/whisper-tiny", "facebook/wav2vec2-base-960h"
HEAD, OTHER = "10.77.0.1", "10.77.0.2"
NAMESPACE = ["unshare", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
# `ray start`, which may join a cluster though its processes are told not to look for a route to the internet.
RAY = """
from types import SimpleNamespace
from asrdata.runtime.ray_cluster import without_api_server
from ray.scripts import scripts
scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
with without_api_server():
    scripts.main()
"""
RAY_START = [sys.executable, "-c", RAY, "start", "--num-cpus=1", "--object-store-memory=200000000"]
HOURS, WORKERS = 1_000_000, 1000
ROW_SECONDS = 2


def command(folder: str, *overrides: str) -> list[str]:
    return ["-m", "asrdata", *overrides, f"hydra.run.dir={folder}", f"cache_dir={Path('cache').absolute()}"]


def files(folder: str, pattern: str) -> dict[Path, bytes]:
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).glob(pattern)}


def shell(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, timeout=120, stdout=subprocess.DEVNULL)


def timed(arguments: list[str]) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, timeout=3600, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def start_node() -> subprocess.Popen:
    """Return the process whose end takes the node's processes, its network and its link with it."""
    script = f'read _; ip link set lo up; ip addr add {OTHER}/24 dev far; ip link set far up; exec "$@"'
    start = [*RAY_START, f"--address={HEAD}:6379", f"--node-ip-address={OTHER}", "--block"]
    quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL}
    node = subprocess.Popen([*NAMESPACE, "sh", "-c", script, "-", *start], **quiet)
    while not psutil.Process(node.pid).children() or "near" in psutil.net_if_stats():
        time.sleep(0.05)
    shell("ip", "link", "add", "near", "type", "veth", "peer", "name", "far", "netns", node.pid)
    shell("ip", "link", "set", "near", "master", "switch", "up")
    node.stdin.close()
    return node


def with_a_kill(arguments: list[str], made: Callable[[], int], total: int) -> list[object]:
    """Run a job while a second node joins. Kill that once it has fetched audio and a third of the files are made."""
    node, start = start_node(), time.perf_counter()
    job = subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL)
    before = fetched = None
    while job.poll() is None and not (made() >= total / 3 and fetched and fetched > 5e5):
        sent = psutil.net_io_counters(pernic=True)["near"].bytes_sent
        before = sent if before is None or not made() else before
        fetched = sent - before
        time.sleep(0.05)
    node.kill()
    at_kill = made()
    if job.wait(timeout=900) or at_kill >= total:
        raise SystemExit("The job failed, or ended before the second node could be killed.")
    return [f"{at_kill} of {total}", fetched / 1e6, time.perf_counter() - start]


def nodes() -> None:
    (bucket := Path("s3/speech")).mkdir(parents=True)
    for name, count, some in (("few", 4, clips()[::4]), ("many", 16, clips() * 20)):
        for number in range(count):
            with tarfile.open(bucket / f"{name}-{number:02}.tar", "w") as tar:
                for index, clip in list(enumerate(some))[number::count]:
                    tar.add(clip.path, f"{index}.flac")
                    (text := tarfile.TarInfo(f"{index}.txt")).size = len(clip.text)
                    tar.addfile(text, io.BytesIO(clip.text.encode()))
    for words in ("link add switch type bridge", f"addr add {HEAD}/24 dev switch", "link set switch up"):
        shell("ip", *words.split())
    shell("ip", "link", "set", "switch", "address", "02:00:00:00:00:01")  # or it would change with its links
    serve = ["rclone", "serve", "s3", "s3", "--addr", f"{HEAD}:9000", "--auth-key", "dummy,dummy", "-q"]
    subprocess.Popen([*serve, "--config", os.devnull])
    os.environ.update(AWS_ACCESS_KEY_ID="dummy", AWS_SECRET_ACCESS_KEY="dummy", AWS_EC2_METADATA_DISABLED="true")
    os.environ.update(AWS_ENDPOINT_URL=f"http://{HEAD}:9000", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=os.urandom(32).hex())
    shell(*RAY_START, "--head", f"--node-ip-address={HEAD}", "--include-dashboard=false", f"--temp-dir={Path.cwd()}")

    ray, rows = ["engine=ray", f"engine.address={HEAD}:6379"], []
    transcribe = ["task=transcribe", "experiment=whisper", f"recipe.pretrained={WHISPER}", "task.format=srt"]
    transcribe += ["corpus=webdataset", "corpus.test=['s3://speech/few-*.tar']", "batching.eval_batch_size=2"]
    export = ["task=export", "corpus=webdataset", "corpus.train=['s3://speech/many-*.tar']", "task.shards=60"]
    for name, overrides, counted, compared in (
        ("transcribe", transcribe, "parts/[!v]*/*.jsonl", ["transcripts.jsonl", "srt/*.srt"]),
        ("export", [*export, "task.dir=export"], "data/*.parquet", ["data/*.parquet", "README.md"]),
    ):
        timed(command(name, *overrides))
        Path(name).rename("local")  # the rows may name the run's folder
        for kind in ("indexes", "manifests"):
            shutil.rmtree(f"cache/{kind}")
        total = len(files("local", counted))
        found = with_a_kill(command(name, *overrides, *ray), lambda: len(list(Path(name).glob(counted))), total)  # noqa: B023
        is_same = all(files(name, pattern) == files("local", pattern) != {} for pattern in compared)
        rows.append([name, *found, "yes" if is_same else "NO"])
        shutil.rmtree("local")
    show("Two Ray nodes", rows, ["", "files at the kill", "MB that the node had fetched", "s", "same as local"])
    if any(row[-1] != "yes" for row in rows):
        raise SystemExit("The files differ.")


def workers(copies: str = "1") -> None:
    """Rows are equally long, so the rate at which their parts appear is the speed once the workers have started."""
    rows = []
    for number, recording in enumerate(joined(Path("audio").absolute(), 2)[:1] * int(copies)):
        path = shutil.copy(recording.path, Path(f"audio/copy{number}.flac").absolute())
        starts = range(0, 100, ROW_SECONDS)
        row = {"audio_filepath": str(path), "duration": ROW_SECONDS}
        rows += [row | {"id": f"{number}-{at}", "offset": at} for at in starts]
    Path("rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    task = ["task=transcribe", "experiment=wav2vec2", "corpus=manifest", "corpus.test=[rows.jsonl]", "task.vad=false"]
    task += ["task.channels=mix", "batching.eval_batch_size=1", "trainer.accelerator=cpu"]
    table, written = [], set()
    for engine in ("local", "ray"):
        figures = []
        for count in (1, 2):
            seconds = timed(command(out := f"{engine}{count}", *task, f"engine={engine}", f"engine.workers={count}"))
            times = sorted(part.stat().st_mtime for part in Path(out).glob("parts/*/*.jsonl"))
            times = times[len(times) // 4 :]
            figures += [ROW_SECONDS * (len(times) - 1) / (times[-1] - times[0]), seconds]
            written.add(Path(out, "transcripts.jsonl").read_bytes())
        speed, seconds, both_speed, both_seconds = figures
        table.append([engine, speed, both_speed, both_speed / speed, seconds, both_seconds, seconds / both_seconds])
    header = ["", "1 worker, x real time", "2 workers", "ratio", "whole command, s", "2 workers", "ratio"]
    show(f"{len(rows) * ROW_SECONDS} s by {CTC}; {len(written)} distinct transcripts.jsonl of 4", table, header)


def scale() -> None:
    """Every row is the same recording. It is decoded once, and then links to its parts stand in for the workers."""
    from asrdata.config.compose import compose
    from asrdata.core.engine import Stage
    from asrdata.core.local import LocalEngine
    from asrdata.runtime.job import Job, run_job
    from asrdata.transcribing.recognizer import Recognizer

    recording, rows = joined(Path("audio").absolute(), 8)[0], []
    begin, started = Recognizer.transcribe_splits, {}

    def run(task: str, count: int, is_traced: bool = False, is_real: bool = False) -> float:
        """Return the CPU seconds once the model is loaded, or else the most bytes that `weigh` finds."""
        sizes = []

        def weigh() -> None:
            if is_traced:
                gc.collect()
                sizes.append(tracemalloc.get_traced_memory()[0])

        def replay(_: object, stage: Stage, __: object) -> None:
            weigh()
            stage.folder.mkdir(parents=True)
            for part, number in product(Path("first/parts", stage.folder.name).glob("*.jsonl"), range(count)):
                (stage.folder / f"{number}{part.name}").hardlink_to(part)

        def transcribe_splits(*arguments: object, **options: object) -> Iterator[object]:
            started["at"] = time.process_time()
            if is_traced:
                gc.freeze()
                tracemalloc.start()
            for number, transcription in enumerate(begin(*arguments, **options), 1):
                if number == count:
                    weigh()
                    tracemalloc.stop()
                yield transcription

        row = {"audio_filepath": str(recording.path), "text": recording.text, "duration": recording.seconds}
        Path("rows.jsonl").write_text("".join(json.dumps(row | {"id": f"r{n}"}) + "\n" for n in range(count)))
        (folder := Path("first" if is_real else f"{task}{count}{is_traced}").absolute()).mkdir()
        overrides = [f"task={task}", "experiment=whisper", f"recipe.pretrained={WHISPER}", "corpus=manifest"]
        overrides += ["corpus.test=[rows.jsonl]", "engine.workers=1", "trainer.accelerator=cpu", "cache_dir=cache"]
        with (
            patch.object(LocalEngine, "_run", LocalEngine._run if is_real else replay),
            patch.object(Recognizer, "transcribe_splits", transcribe_splits),
            redirect_stdout(io.StringIO()),
        ):
            run_job(Job(compose(*overrides), folder))
        return max(sizes) if is_traced else time.process_time() - started["at"]

    def per_hour(task: str, count: int, is_traced: bool = False) -> float:
        few, many = run(task, 10, is_traced), run(task, 10 + count, is_traced)
        return (many - few) / (count * hours)

    hours = recording.seconds / 3600
    run("transcribe", 1, is_real=True)
    run("align", 1)  # for its imports
    for task, count in (("transcribe", 150), ("align", 75)):
        seconds = per_hour(task, count)
        rows.append([task, seconds, seconds * HOURS / 86400, 3600 / WORKERS / seconds])
    header = ["driver", "CPU s per hour", "days in all", "as long as workers at x real time"]
    show(f"{HOURS:,} hours on {WORKERS:,} workers, in recordings of {recording.seconds:.0f} s", rows, header)
    print(f"The driver's memory: {per_hour('transcribe', 100, is_traced=True) * HOURS / 1e9:,.0f} GB")
    parts = sum(part.stat().st_size for part in Path("first/parts").rglob("*.jsonl"))
    print(f"Parts: {parts / hours * HOURS / 1e9:,.0f} GB. This took {sum(os.times()[:4]):.0f} CPU seconds.")


if __name__ == "__main__":
    if sys.argv[1:2] not in (["nodes"], ["workers"], ["scale"]):
        raise SystemExit(__doc__)
    if sys.argv[1] == "nodes" and not shutil.which("rclone"):
        raise SystemExit("rclone is not on the PATH. Install it, for example from conda-forge.")
    if os.getpid() != 1:
        from huggingface_hub import snapshot_download

        snapshot_download(
            CTC if sys.argv[1] == "workers" else WHISPER, allow_patterns=["*.json", "*.txt", "*.safetensors"]
        )
        os.environ.update(RAY_USAGE_STATS_ENABLED="0", HF_HUB_OFFLINE="1", OMP_NUM_THREADS="1")
        os.execvp("unshare", [*NAMESPACE, "--map-root-user", sys.executable, *sys.argv])
    shell("ip", "link", "set", "lo", "up")
    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        os.chdir(scratch)
        globals()[sys.argv[1]](*sys.argv[2:])
