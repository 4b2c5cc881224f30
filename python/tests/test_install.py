"""The ways to install that the manual names."""

import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT

pytestmark = pytest.mark.parametrize("version", ["current"])


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_outside_the_checkout(daemon, tmp_path, source):
    def pip(*arguments):
        offline = "--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir", "--disable-pip-version-check"
        subprocess.run([sys.executable, "-m", "pip", "-q", *arguments, *offline], cwd=tmp_path, env=env, check=True)

    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTHON", "GIT_"))}
    copy = tmp_path / "repository"
    shutil.copytree(ROOT / "python", copy / "python", ignore=shutil.ignore_patterns("build", "*.egg-info"))
    if source == "wheel":
        pip("wheel", copy / "python")
        (requirement,) = tmp_path.glob("warpcm-*-py3-none-any.whl")
    else:
        git = "git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"
        for command in ("init", "-q"), ("add", "."), ("commit", "-qm", "Test"):
            subprocess.run([*git, *command], cwd=copy, env=env, check=True)
        requirement = f"git+{copy.as_uri()}#subdirectory=python"
    pip("install", "--target", "site", requirement)
    shutil.rmtree(copy)

    program = "import warpcm.aio; warpcm.listen('127.0.0.1:0').close(); print(warpcm.__file__)"
    used = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path / "site", env=env, text=True)
    assert used.strip() == str(tmp_path / "site/warpcm/__init__.py")
    for name in "py.typed", "v1/hosted_pb2.pyi":
        assert (tmp_path / "site/warpcm" / name).exists()
