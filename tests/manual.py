"""The manual's code blocks."""

import re
import shlex


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("asrdata ")]


def write_files(page, folder):
    """Each program and config in the manual starts with a comment that names its file."""
    for block in blocks(page, "python") + blocks(page, "yaml"):
        (path := folder / re.match(r"(?:# @.*\n)?# (\S+)\n", block)[1]).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
