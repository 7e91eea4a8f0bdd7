"""Jobs on Ray. It must be run in a network namespace of its own, and writes what it saw to `seen.json`."""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from base64 import b64encode
from pathlib import Path
from unittest.mock import patch

import psutil
from chunk_work import squares

from asrdata.config.compose import compose
from asrdata.core.engine import ModelNeeds
from asrdata.errors import AsrDataError
from asrdata.runtime.job import Job, run_job
from asrdata.runtime.ray_engine import RayEngine

# `ray start`, which may join a cluster though its processes are told not to look for a route to the internet.
NODE = """
from types import SimpleNamespace
from asrdata.runtime.ray_cluster import without_api_server
from ray.scripts import scripts
scripts.ray_constants = SimpleNamespace(**vars(scripts.ray_constants) | {"ENABLE_RAY_CLUSTER": True})
with without_api_server():
    scripts.main()
"""
STRANGER = "import ray, sys; ray._raylet.GcsClient(address=sys.argv[1]).internal_kv_put(b'a', b'b')"


def job(name, *overrides):
    Path(name).mkdir()
    run_job(Job(compose(*overrides), Path(name).absolute()))


def error_of(work):
    try:
        work()
    except AsrDataError as error:
        return str(error)


def private():
    """Ray takes our word for the GPUs."""
    os.environ["CUDA_VISIBLE_DEVICES"] = "4,5,6,7"
    (engine := RayEngine(workers=2)).devices = ["cuda:1", "cuda:3"]
    with patch("ray._private.node.Node", object):
        changed = [error_of(lambda: squares(engine, "changed"))]
    with patch("ray.util.get_node_ip_address", lambda: "192.0.2.1"):
        changed += [error_of(lambda: squares(engine, "changed"))]
    seen = {"squares": squares(engine, "lost", fatal=7, model=ModelNeeds(1000, False))}
    with patch("asrdata.runtime.ray_engine.TRIES", 0):  # as when Ray has spent its retries on a lost node
        seen["given up"] = list(squares(engine, "given up", count=1, fatal=0, model=ModelNeeds(1000, False)))
    seen["bad"] = error_of(lambda: squares(engine, "bad", bad=3))
    seen["fatal"] = error_of(lambda: squares(engine, "fatal", count=1, fatal=0, always=True))
    seen["listening"] = sorted({one.laddr.ip for one in psutil.net_connections("inet") if one.status == "LISTEN"})
    seen["commands"] = [process.info["cmdline"] for process in psutil.process_iter(["cmdline"])]
    outside = {name: value for name, value in os.environ.items() if name != "RAY_AUTH_TOKEN"}
    outside["RAY_AUTH_MODE"] = "disabled"
    address = sys.modules["ray"].get_runtime_context().gcs_address
    command = [sys.executable, "-c", STRANGER, address]
    seen["stranger"] = subprocess.run(command, env=outside, capture_output=True, text=True, timeout=120).stderr
    engine.close()
    return seen | {"changed": changed}


def cluster(served, temp_dir, *overrides):
    """The head has no CPU. The node that joins has a cache and a folder `own` that are not the driver's."""
    from sharding import Server

    def start(*options, prefix=()):
        command = [*prefix, sys.executable, "-c", NODE, "start", "--node-ip-address=127.0.0.1", *options]
        subprocess.run([*command, "--object-store-memory=80000000"], check=True, timeout=120, stdout=subprocess.DEVNULL)

    def join():
        while not list(Path("export").glob(".export/.shared-*")):
            time.sleep(0.1)
        hidden = 'mount -t tmpfs none own && mount -t tmpfs none cache && exec "$@"'
        start("--address=127.0.0.1:6379", "--num-cpus=1", prefix=["unshare", "-m", "sh", "-c", hidden, "-"])

    for name in ("own", "cache"):
        Path(name).mkdir()
    start("--head", "--num-cpus=0", "--include-dashboard=false", f"--temp-dir={temp_dir}")
    (joining := threading.Thread(target=join, daemon=True)).start()
    ray = ["engine=ray", "engine.address=127.0.0.1:6379", "cache_dir=cache"]
    export = ["task=export", "task.format=webdataset", "task.shards=3"]
    with Server(Path(served)) as server:
        url, server.login = server.url.replace("://", "://me:hunter2@"), f"Basic {b64encode(b'me:hunter2').decode()}"
        corpus = ["corpus=manifest", f"corpus.test=['{url}/a.jsonl']"]
        job("exported", *export, *corpus, *ray, "task.dir=export")
        joining.join()
        job("exported here", *export, *corpus, "task.dir=export-here")
    shards = ["corpus=webdataset", f"corpus.test=[{served}/*.tar]", *overrides]
    job("transcribed", "task=transcribe", *shards, *ray)
    job("transcribed here", "task=transcribe", *shards)
    return {"unshared": error_of(lambda: job("refused", *export, *shards[:2], *ray, "task.dir=own/export"))}


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] == ["lo"]
    Path("seen.json").write_text(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
