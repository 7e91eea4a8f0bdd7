import re
import shlex
import shutil
import site
import subprocess
import sys
import zipfile

import pytest
from tiny_models import downloaded

from helpers import ROOT, TINY, read_jsonl, result_of, run
from manual import blocks, write_files


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The folder into which a wheel, built from a clone, has been installed."""
    tmp_path = tmp_path_factory.mktemp("wheel")
    source, wanted = tmp_path / "source", ("asrdata", "conf", "recipes", "tests", "benchmarks", "outputs")
    for name in wanted:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "20*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True, timeout=60)
    run("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{source.as_uri()}", extras=True, fresh=True)
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"asrdata"}
    sources = (path for suffix in ("py", "html", "css", "js") for path in ROOT.glob(f"asrdata/**/*.{suffix}"))
    assert {str(path.relative_to(ROOT)) for path in sources} <= set(names)

    run("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel)
    shutil.rmtree(source)
    return tmp_path / "site"


def test_an_installed_copy_runs_the_demo_from_an_empty_folder(installed, tmp_path):
    # -S leaves out the editable install, so only the wheel's copy can be imported.
    paths = {"PYTHONPATH": ":".join([str(installed), *site.getsitepackages([sys.prefix])])}
    overrides = [*TINY, "trainer.limit_train_batches=2", "task=train,plan"]
    run("-S", installed / "bin/asrdata", "-m", *overrides, cwd=tmp_path, env=paths, fresh=True)
    assert result_of(next(tmp_path.glob("outputs/*/*/0")))["splits"]["test"]["utterances"] == 80
    assert sorted(page.name for page in tmp_path.rglob("*.html")) == ["errors.html", "plan.html", "sweep.html"]


def test_the_tutorial_runs_as_written_on_less_speech(installed, tmp_path):
    downloaded("WhisperForConditionalGeneration", "openai/whisper-tiny")
    write_files(page := ROOT / "docs/tutorial.md", tmp_path)
    script = tmp_path / "make_recordings.py"
    script.write_text(script.read_text().replace("::30]", "::120]").replace("::8]", "::80]"))
    where = {"cwd": tmp_path, "env": {"PYTHONPATH": str(installed)}, "extras": True}
    assert str(installed) in run("-c", "import asrdata; print(asrdata.__file__)", **where).stdout
    for program, *words in map(shlex.split, "".join(blocks(page, "bash")).splitlines()):
        output = run(*{"python": [], "asrdata": [installed / "bin/asrdata"]}[program], *words, **where).output
        assert "no effect" not in output.lower() and "Traceback" not in output, output
    segments = [row["text"] for row in read_jsonl(tmp_path / "runs/aligned/segments.jsonl")]
    assert len(segments) > 4 and not any("never" in text or "Lecture" in text for text in segments)
    before, after = (result_of(tmp_path / "runs" / name)["splits"]["."]["wer"] for name in ("before", "after"))
    assert result_of(max(tmp_path.glob("outputs/*/*")))["splits"]["."]["difference"] == pytest.approx(after - before)
    assert all((tmp_path / name).stat().st_size for name in re.findall(r"`(runs/\S+)`", page.read_text()))
