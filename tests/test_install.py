import shutil
import site
import subprocess
import sys
import zipfile

from helpers import ROOT, TINY, result_of, run


def test_an_installed_copy_runs_the_demo_from_an_empty_folder(tmp_path):
    source, wanted = tmp_path / "source", ("asrdata", "conf", "recipes", "tests", "benchmarks", "outputs")
    for name in wanted:
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "20*"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.org commit -m test"):
        subprocess.run(["git", *command.split()], cwd=source, check=True, capture_output=True, timeout=60)
    run("-m", "pip", "wheel", "--no-deps", "-w", tmp_path, f"git+{source.as_uri()}")
    (wheel,) = tmp_path.glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.partition("/")[0].partition("-")[0] for name in names} == {"asrdata"}
    assert {str(path.relative_to(ROOT)) for path in ROOT.glob("asrdata/**/*.py")} <= set(names)

    run("-m", "pip", "install", "--no-deps", "--target", tmp_path / "site", wheel)
    shutil.rmtree(source)
    (empty := tmp_path / "empty").mkdir()
    # -S leaves out the editable install, so only the wheel's copy can be imported.
    paths = {"PYTHONPATH": ":".join([str(tmp_path / "site"), *site.getsitepackages([sys.prefix])])}
    overrides = [*TINY, "trainer.limit_train_batches=2", "task=train,plan"]
    run("-S", tmp_path / "site/bin/asrdata", "-m", *overrides, cwd=empty, env=paths, fresh=True)
    assert result_of(next(empty.glob("outputs/*/*/0")))["splits"]["test"]["utterances"] == 80
    assert len(list(empty.rglob("*.html"))) == 2
