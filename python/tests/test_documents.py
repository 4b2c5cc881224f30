"""The code in the README and the manual, and the ways to install that they name."""

import os
import re
import shutil
import socket
import subprocess
import sys

import pytest
from support import ROOT, eventually

pytestmark = pytest.mark.parametrize("version", ["current"])


def blocks(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)


def test_the_code_in_the_readme_and_the_manual(daemon, run):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    (readme,) = blocks("README.md")
    assert len([line for line in readme.splitlines() if line]) == 6
    server, client, aio_client, readme = (
        re.sub(r'"(node2)?:7174"', repr(address), block) for block in [*blocks("docs/python.md"), readme]
    )
    server = run(server.replace("array.sum())", "array.sum())\n            print(bytes(region.buffer[:5]))"))
    eventually(lambda: "--max-listeners" in daemon.held())

    run(client).finish()
    assert server.line() == "b'doubled' 999000.0"
    assert run(aio_client).finish() == ("499500.0", "")
    run(readme).finish()
    assert [server.line() for _ in range(4)][-1] == "b'hello'"
    server.process.kill()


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
