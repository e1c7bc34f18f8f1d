import pickle
import subprocess
import sys
import sysconfig
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from filelock import FileLock

ROOT = Path(__file__).parents[2]
# The commit of the last release.
RELEASED = "7fd8bb2"


def install_released(home, python):
    subprocess.run([sys.executable, "-m", "venv", "--clear", home], check=True)
    # It borrows the libraries that are pinned to the same version here.
    packages = Path(sysconfig.get_path("purelib", vars={"base": home}))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    archive = subprocess.run(["git", "archive", RELEASED], cwd=ROOT, check=True, stdout=subprocess.PIPE).stdout
    with TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
        install = [python, "-m", "pip", "install", "--quiet", "-c", "constraints.txt", "."]
        subprocess.run(install, cwd=folder, check=True)


@pytest.fixture(scope="session")
def released_python():
    """An interpreter that has the released Weir, installed from git with that commit's own pins."""
    home = Path(sys.prefix, f"released-{RELEASED}")
    python, done = home / "bin" / "python", home / "installed"
    # `make upgrade-test` runs two sessions at once.
    with FileLock(f"{home}.lock"):
        if not done.exists():
            install_released(home, python)
            done.touch()
    asking = [python, "-P", "-c", "from stream_service.catalog import tables; print(tables.VERSION, tables.__file__)"]
    version, file = subprocess.check_output(asking, text=True).strip().split(" ", 1)
    assert (version, Path(file).is_relative_to(home)) == ("1", True)
    return python


@pytest.fixture(scope="session")
def released_engine(released_python):
    """Calls a function of `released_engine.py`, by name."""
    command = [released_python, "-P", Path(__file__).with_name("released_engine.py")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call(name, *arguments):
            pickle.dump((name, arguments), process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)

        yield call
