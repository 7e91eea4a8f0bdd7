"""Imports torch, Lightning and asrdata once, and forks a process for each Python command that `fork_client.py` brings.

The fork has the client's arguments, folder, environment and open files.
"""

import array
import atexit
import gc
import importlib
import json
import multiprocessing.spawn  # noqa: F401 (it notes the real interpreter when it is imported)
import os
import runpy
import select
import signal
import socket
import sys
from contextlib import suppress
from pathlib import Path

PRELOADED = ["torch", "torch._dynamo", "pytorch_lightning", "torchmetrics", "numba", "soundfile", "jinja2"]
PRELOADED += ["hydra", "filelock", "miniaudio", "rapidfuzz", "sentencepiece", "soxr", "tabulate"]
PRELOADED += ["asrdata.cli", "asrdata.recipes.ctc", *(f"asrdata.tasks.{name}" for name in ("train", "transcribe"))]
MOST_FILES = 250


def serve(address, modules):
    """Return a client's order, in a forked process. The server itself ends when its input does."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address)
    listener.listen(64)
    gc.disable()
    sys.modules["triton"] = None  # at exit, it would report the frozen objects as leaks
    for name in modules:
        importlib.import_module(name)
    warm_up()
    gc.freeze()
    gc.set_threshold(50_000)
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while sys.stdin not in select.select([listener, sys.stdin], [], [])[0]:
        connection = listener.accept()[0]
        if not os.fork():
            listener.close()
            return attend(connection)
        connection.close()
    os._exit(0)


def warm_up():
    """Load the kernels and parse the configs that nearly every job needs."""
    import numpy as np

    from asrdata.config.compose import compose
    from asrdata.features import Fbank

    compose()
    Fbank()(np.ones(800, np.float32))


def attend(connection):
    """Fork the command's process, pass the client's signals on to it, and report its status."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    size, files, _, _ = socket.recv_fds(connection, 8, MOST_FILES)
    order = json.loads(connection.recv(int(size), socket.MSG_WAITALL))
    alive, held = os.pipe()
    if not (child := os.fork()):
        os.close(connection.detach())
        os.close(alive)
        os.dup2(held, 999, inheritable=False)
        os.close(held)
        moved = [os.dup2(file, 1000 + place) for place, file in enumerate(files)]
        for file in files:
            os.close(file)
        for number, file in zip(order["files"], moved, strict=True):
            os.dup2(file, number)
            os.close(file)
        return order
    for file in (*files, held):
        os.close(file)
    watched = [connection, alive]
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        ready = select.select(watched, [], [], 0.1 if alive in watched else 0.005)[0]
        if alive in ready:
            watched.remove(alive)
        if connection in ready:
            os.kill(child, (connection.recv(1) or [signal.SIGKILL])[0])  # silence: the client was killed
    with suppress(BrokenPipeError):
        connection.send(array.array("i", [os.waitstatus_to_exitcode(ended[1])]).tobytes())
    os._exit(0)


def become(order):
    import numpy as np
    import torch
    from pytorch_lightning.utilities import rank_zero_only

    stale = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    os.chdir(order["folder"])
    os.environ.clear()
    os.environ.update(order["environment"])
    sys.executable = order["executable"]
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False)  # the server's may have been a file, which seeks
    np.random.seed()
    torch.seed()
    torch.set_num_threads(int(os.environ.get("OMP_NUM_THREADS", os.cpu_count())))
    rank_zero_only.rank = int(next(filter(None, map(os.environ.get, ("RANK", "LOCAL_RANK", "SLURM_PROCID"))), 0))
    atexit.register(gc.freeze)
    first, *rest = order["arguments"]
    home = Path.cwd() if first in ("-m", "-c") else Path(first).resolve().parent
    own = [str(Path(path).absolute()) for path in (home, *os.environ.get("PYTHONPATH", "").split(os.pathsep)) if path]
    sys.path[:] = own + [path for path in sys.path[1:] if path not in stale]
    importlib.invalidate_caches()
    if any(Path(path, "asrdata/__init__.py").exists() for path in own):  # another copy, such as an installed one
        for name in [name for name in sys.modules if name.partition(".")[0] == "asrdata"]:
            del sys.modules[name]
    if first == "-m":
        sys.argv = rest
        runpy.run_module(rest[0], run_name="__main__", alter_sys=True)
    elif first == "-c":
        sys.argv = [first, *rest[1:]]
        exec(compile(rest[0], "<string>", "exec"), {"__name__": "__main__"})
    else:
        sys.argv = [first, *rest]
        runpy.run_path(first, run_name="__main__")


if __name__ == "__main__":
    become(serve(sys.argv[1], PRELOADED + sys.argv[2:]))
