"""Installing into a clean environment outside the checkout. QFL_TEST_PYTHON is a second Python."""

import json
import os
import shutil
import sys
from pathlib import Path
from string import Template

import pytest

from tests.integration.support import DEPLOYMENTS, ROOT, need, run

pytestmark = pytest.mark.integration


def assert_the_demo_ran():
    assert json.loads(Path("out/accuracy.json").read_text())["overall_accuracy"]["mean"] > 0.72
    assert "<svg" in Path("out/report.html").read_text("utf-8")


def test_a_git_url_installs_and_runs_the_demo():
    run("uv", "venv", "--python", sys.executable, "clean")
    pinned = "--python", "clean/bin/python", "--constraint", ROOT / "constraints.txt"
    run("uv", "pip", "install", *pinned, f"qfl-dask[demo] @ git+file://{ROOT}")
    run("clean/bin/qfl", "demo", "-o", "out")
    assert_the_demo_ran()
    assert list(Path("clean").glob("lib/*/site-packages/qfl_dask/py.typed"))


def follow_dockerfile(python, root):
    """Its steps, with no engine. Gives the image's environment and user."""
    (root / "base").mkdir()
    (root / "base/python").symlink_to(python)
    env, user = os.environ | {"PATH": f"{root}/base:/usr/bin:/bin", "VENV": f"{root}/venv"}, None
    text = (DEPLOYMENTS / "kubernetes/Dockerfile").read_text().replace("\\\n", "")
    for step, _, rest in (line.partition(" ") for line in text.splitlines()):
        if step == "ARG":
            env.setdefault(*rest.split("="))
        elif step == "ENV":
            env |= dict(Template(x).substitute(env).split("=") for x in rest.split())
        elif step == "COPY" and "--from" not in rest:
            for name in rest.split()[:-1]:
                (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(
                    ROOT / name, root / name
                )
        elif step == "RUN" and "apt-get" not in rest:
            run("sh", "-c", rest, env=env, cwd=root)
        elif step == "USER":
            user = rest.partition(":")[0]
    return env, user


def test_the_images_wheel_runs_the_demo_as_no_root_with_no_writable_cache(tmp_path):
    if os.geteuid():
        pytest.skip("changing the user needs root")
    need("setpriv")
    (image := tmp_path / "image").mkdir()
    env, user = follow_dockerfile(os.environ.get("QFL_TEST_PYTHON", sys.executable), image)
    shutil.rmtree(image / "qfl_dask")
    for name in "out", "tmp":
        Path(name).mkdir()
        os.chown(name, int(user), int(user))
    as_user = f"--reuid={user}", f"--regid={user}", "--clear-groups"
    may_read = "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"  # this Python
    env |= {"HOME": str(image), "TMPDIR": str(tmp_path / "tmp")}
    run("setpriv", *as_user, *may_read, image / "venv/bin/qfl", "demo", "-o", "out", env=env)
    assert_the_demo_ran()
    assert Path("out/map.tif").stat().st_uid == int(user) > 0
    assert not list(image.rglob("*.nbi"))
