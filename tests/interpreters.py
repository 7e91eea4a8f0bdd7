"""The Pythons that tests run their programs in."""

import atexit
import functools
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from pathlib import Path

PROGRAMS = Path(__file__).parent / "programs"
_EXTRAS = (
    *(
        "accelerate",
        "av",
        "ctranslate2",
        "datasets",
        "h5py",
        "huggingface_hub",
        "kaldiio",
        "lhotse",
        "lightning",
        "pandas",
        "peft",
    ),
    *("pyarrow", "praatio", "pysubs2", "ray", "s3fs", "scipy", "tensorboard", "transformers", "wandb", "webdataset"),
)
_PRELOADED_EXTRAS = ("transformers.modeling_utils", "transformers.models.auto.processing_auto", "peft")


@functools.cache
def real_python(extras=False):
    """Without `extras`, a view of this environment that lacks them, which shows that a program needs none."""
    if extras:
        return sys.executable
    venv.create(folder := _scratch(), symlinks=True)
    (packages,) = folder.glob("lib/*/site-packages")
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        if path.name.partition("-")[0] not in _EXTRAS:
            (packages / path.name).symlink_to(path)
    return str(folder / "bin/python")


@functools.cache
def forking_python(extras=False):
    """Return a program that acts as `real_python` does, without the seconds that importing torch takes.

    It is the `sys.executable` of what it runs, so ranks are forked too.
    """
    if running := os.environ.get(_variable(extras)):
        return running
    python, address, program = real_python(extras), (folder := _scratch()) / "socket", folder / "python"
    more = _PRELOADED_EXTRAS if extras else ()
    server = subprocess.Popen([python, PROGRAMS / "fork_server.py", address, *more], stdin=subprocess.PIPE)
    atexit.register(server.communicate, timeout=60)
    words = [python, "-IS", PROGRAMS / "fork_client.py", address, python, program]
    program.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, words))} "$@"\n')
    program.chmod(0o755)
    while not address.exists():
        assert server.poll() is None
        time.sleep(0.05)
    return str(program)


def share_forking_pythons():
    """Have the test workers that this process starts use its servers, instead of each starting its own."""
    for extras in (False, True):
        os.environ[_variable(extras)] = forking_python(extras)


def _variable(extras):
    return f"ASRDATA_TEST_PYTHON{'_WITH_EXTRAS' * extras}"


def _scratch():
    folder = Path(tempfile.mkdtemp())
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
