"""The output of a shell command that the user has allowed."""

import subprocess

from asrdata.errors import DataError


def command_output(command: str) -> bytes | memoryview:
    done = subprocess.run(command, shell=True, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-300:]
        raise DataError(f"The command `{command}` failed with status {done.returncode}: {said}")
    return done.stdout
