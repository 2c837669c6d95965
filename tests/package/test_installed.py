"""Coterie as users install it, outside the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from coterie.testing import Call

pytestmark = [pytest.mark.package, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[2]
PACKAGES = ("coterie/", "services/", "orchestrator/")


def run_command(*command, **options):
    completed = subprocess.run(command, capture_output=True, text=True, **options)
    assert completed.returncode == 0, completed.stdout + completed.stderr
    return completed.stdout


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files that git does not ignore, as they are now."""
    repository = tmp_path_factory.mktemp("source")
    file_list = run_command(
        "git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT
    )
    for name in file_list.split("\0"):
        if (ROOT / name).is_file():
            (repository / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, repository / name)
    author = ("-c", "user.name=Test", "-c", "user.email=test@example.com")
    for git_arguments in (["init"], ["add", "."], ["commit", "--message=Copy"]):
        run_command("git", *author, *git_arguments, cwd=repository)
    return repository


@pytest.fixture(scope="module")
def wheel(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("dist")
    run_command(sys.executable, "-m", "build", "--outdir", directory, source)
    return next(directory.glob("*.whl"))


def test_the_wheel_contains_exactly_the_tracked_package_files(source, wheel):
    packed = {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name}
    tracked = run_command("git", "ls-files", *PACKAGES, cwd=source).splitlines()
    assert packed == {
        name.removeprefix("services/").removeprefix("orchestrator/") for name in tracked
    }
    console_suffixes = {Path(name).suffix for name in packed if "/console/" in name}
    assert console_suffixes >= {".html", ".css", ".js"}


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_it_runs_once_installed(origin, source, wheel, model, tmp_path):
    run_command(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    scripts = tmp_path / "venv/bin"
    pip = (sys.executable, "-m", "pip", "--python", scripts / "python", "install", "--no-compile")
    requirement = wheel if origin == "wheel" else f"git+{source.as_uri()}"
    run_command(*pip, "--constraint", source / "constraints.txt", requirement)

    step = {"executor": "executor", "task": "Multiply.", "needs": []}
    model.expect("You are the planner", reply={"steps": [step]})
    model.expect("Your step: Multiply.", reply=Call("do_math", expression="17 * 23"))
    model.expect("Your step: Multiply.", reply=lambda request: request.tool_results[-1])
    model.expect("gave: 391", reply={"answer": "391", "approved": True, "reason": ""})
    environ = os.environ | model.environ | {"COTERIE_HOME": str(tmp_path / "home")}
    outside_checkout = {"cwd": tmp_path, "env": environ | {"PYTHONPATH": ""}}
    assert (
        run_command(scripts / "coterie", "run", "solver", "What is 17 * 23?", **outside_checkout)
        == "391\n"
    )

    teams = ("solver", "delivery", "trip", "toolbox", "panel")
    assert "No errors found" in run_command(
        scripts / "coterie", "check", *teams, **outside_checkout
    )
    run_command(scripts / "coterie", "init", "shop", **outside_checkout)
    assert "1 passed" in run_command(scripts / "pytest", "shop", **outside_checkout)
