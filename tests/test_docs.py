"""The manual's programs run, and its commands and links are valid."""

import re
import tomllib

import pytest

from asrdata.config.compose import compose
from helpers import ROOT, cli, result_of, run, write_manifest
from manual import blocks, commands, write_files

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def printed(block):
    return re.findall(r"# prints: (.*)", block)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(map(printed, blocks(page, "python")))], ids=lambda page: page.name
)
def test_programs_print_what_they_say(tmp_path, page):
    write_files(page, tmp_path)
    for block in filter(printed, blocks(page, "python")):
        extras = bool(re.search(r"^from (lightning|accelerate)", block, re.MULTILINE))
        lines = run(block.split()[1], cwd=tmp_path, extras=extras).stdout.splitlines()
        assert lines[-len(printed(block)) :] == printed(block)


def test_no_program_prints_unchecked():
    lines = [line for page in PAGES for block in blocks(page, "python") for line in block.splitlines()]
    assert not [line for line in lines if "print(" in line and not printed(line)]


def test_your_own_apps_take_overrides(tmp_path):
    write_files(ROOT / "docs/lightning.md", tmp_path)
    run("app.py", "hydra.job.chdir=true", "+data.cache_dir=cache", cwd=tmp_path)
    assert (tmp_path / "cache").is_dir()
    swept = run("extended.py", "-m", "features=fbank,mfcc", "features.deltas=1", "model.width=3", cwd=tmp_path)
    assert re.findall(r"^\d+ 3$", swept.stdout, re.MULTILINE) == ["160 3", "26 3"]
    assert not list(tmp_path.rglob("sweep.csv")) and "no effect" not in swept.stderr


def test_your_own_corpus(tmp_path):
    write_files(page := ROOT / "docs/extending.md", tmp_path)
    write_manifest(tmp_path / "recordings/train", "a", 3)
    for audio in tmp_path.glob("recordings/train/*.wav"):
        audio.with_suffix(".txt").write_text("HELLO\n")
    own, modules = commands(page)
    assert result_of(cli(tmp_path, *own).folder)["largest_batch_rows"] == 3
    assert "MelSpectrogram of size 64" in cli(tmp_path, *modules).stdout


def test_a_corpus_and_a_task_are_each_a_file_and_a_yaml(tmp_path):
    write_files(page := ROOT / "docs/design.md", tmp_path)
    write_manifest(folder := tmp_path / "recordings/train", "a", 3)
    (folder / "PROMPTS").write_text("".join(f"{audio.stem} HELLO THERE\n" for audio in folder.glob("*.wav")))
    _, _, *command = blocks(page, "bash")[-1].split()
    assert result_of(cli(tmp_path, *command).folder)["rows"] == {"train": 3}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_and_links(page):
    for command in commands(page):
        if not any(word.startswith("-") for word in command):
            # That preset reads the model's config, so it is given one that the other tests download too.
            model = ["recipe.pretrained=openai/whisper-tiny"] * ("experiment=pretrained" in command)
            assert compose(*command, *model).task["_target_"]
    for target, _, heading in (link.partition("#") for link in re.findall(r"\]\((?!http)(\S+?)\)", page.read_text())):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


def test_the_layers_are_those_of_the_contract():
    (layers, *_) = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    section = (ROOT / "docs/design.md").read_text().split("\n## Layers\n")[1].split("\n## ")[0]
    drawn = re.findall(r"^\| (`.*?`) \|", section, re.MULTILINE)
    assert [re.findall(r"\w+", line) for line in drawn] == [re.findall(r"\w+", line) for line in layers["layers"]]
