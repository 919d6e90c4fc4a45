import re
import shutil
import subprocess
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
DEPLOYMENTS = ROOT / "deployments"
PREDICT = ["predict", "scenes.qfl", "archive", "-o", "labels.csv"]


def need(*programs):
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"{', '.join(missing)} is not installed")


def run(*words, **options):
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, timeout=400, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"{condition} never held"
        time.sleep(0.1)
    return found


def listening(*prefix):
    """The host and port of each server in this network."""
    lines = run(*prefix, "ss", "-Hltn").splitlines()
    return {tuple(line.split()[3].rsplit(":", 1)) for line in lines}


def blocks_of(page):
    """The language and the text of each block of code in a Markdown file."""
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


def has_the_expected_labels():
    return Path("labels.csv").read_text() == Path("expected.csv").read_text()
