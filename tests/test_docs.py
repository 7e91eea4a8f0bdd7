"""The manual's programs run, and its commands and links are valid."""

import re
import shlex

import pytest

from asrdata.config.compose import compose
from helpers import ROOT, cli, result_of, run, write_manifest

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("asrdata ")]


def write_files(page, folder):
    """Each program and config in the manual starts with a comment that names its file."""
    for block in blocks(page, "python") + blocks(page, "yaml"):
        (folder / re.match(r"# (\S+)\n", block)[1]).write_text(block)


@pytest.mark.parametrize(
    "page, program, output",
    [
        ("lightning", ["train.py"], "wer"),
        ("lightning", ["loop.py"], ""),
        ("lightning", ["app.py", "hydra.job.chdir=true", "+data.cache_dir=cache"], "40 "),
        ("api", ["plain.py"], ", 39])"),
    ],
)
def test_programs(tmp_path, page, program, output):
    write_files(ROOT / f"docs/{page}.md", tmp_path)
    assert output in run(*program, cwd=tmp_path).stdout
    assert (tmp_path / "cache").is_dir() == ("+data.cache_dir=cache" in program)


def test_your_own_corpus(tmp_path):
    write_files(page := ROOT / "docs/extending.md", tmp_path)
    write_manifest(tmp_path / "recordings/train", "a", 3)
    for audio in tmp_path.glob("recordings/train/*.wav"):
        audio.with_suffix(".txt").write_text("HELLO\n")
    (command,) = commands(page)
    assert result_of(cli(tmp_path, *command).folder)["largest_batch_rows"] == 3


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page):
    for command in commands(page):
        if not any(word.startswith("-") for word in command):
            assert compose(*command).values["task"]["_target_"]
    for target, _, heading in (link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
