"""What a kill leaves at each step of publishing. A copy of the folder stands in for the kill."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import qfl_dask as qfl
from qfl_dask.io.outputs import publishing, staging
from tests.support import contents_of, fields, write_tiff


def states_while_publishing(run, folder, monkeypatch):
    """Put `folder` back as it was before each rename or deletion in turn."""
    states, publish = [], staging._Staging.publish

    def after_copying(step):
        def copy_first(*arguments, **options):
            if "dir_fd" not in options:  # which are the many steps of removing a tree
                copy = folder.with_name(f"state{len(states)}")
                states.append(
                    shutil.copytree(folder, copy, ignore=shutil.ignore_patterns("*.claim"))
                )
            return step(*arguments, **options)

        return copy_first

    def watched(*arguments):
        with monkeypatch.context() as patch:
            for name in "rename", "replace", "unlink", "rmdir":
                patch.setattr(os, name, after_copying(getattr(os, name)))
            publish(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(staging._Staging, "publish", watched)
        run()
    assert len(states) >= 2
    for state in states:
        shutil.rmtree(folder)
        state.rename(folder)
        yield


def visible(folder):
    return {name: x for name, x in contents_of(folder).items() if ".partial" not in name}


def small_map(number):
    classes = xr.DataArray(np.full((4, 5), number, "u1"), dims=("y", "x"))
    classes.attrs["class_names"] = {number: f"class {number}"}
    return xr.Dataset({"map": classes, "confidence": (("y", "x"), np.full((4, 5), number / 9))})


@pytest.mark.parametrize("is_replacing", [True, False])
def test_a_map_is_never_beside_anothers_legend_or_confidence(tmp_path, monkeypatch, is_replacing):
    folder = tmp_path / "out"

    def write(number=2, overwrite=True):
        qfl.write_map(small_map(number), folder / "a.tif", overwrite=overwrite)
        return visible(folder)

    versions = write(2), write(1)
    if not is_replacing:
        shutil.rmtree(folder)
    for _ in states_while_publishing(write, folder, monkeypatch):
        found = visible(folder)
        assert any(found.items() <= version.items() for version in versions)
        assert "a.tif" in found if is_replacing else "a.tif" not in found or found == versions[0]
        write(overwrite="a.tif" in found)
        assert contents_of(folder) == versions[0]


def test_a_table_is_never_beside_anothers_ledger(classifier, own_folder, tmp_path, monkeypatch):
    def update():
        return qfl.predict(classifier, own_folder, folder / "a.csv", update=True).table

    folder = tmp_path / "out"
    update()
    old = visible(folder)
    shutil.copy(own_folder / "rows/rows0.tif", own_folder / "rows/new.tif")
    for _ in states_while_publishing(update, folder, monkeypatch):
        found = visible(folder)
        assert found.items() <= old.items() or not found.items() & old.items()
        assert update().n_new in (None, 0)
        assert len((folder / "a.csv").read_text().splitlines()) == 1 + 25
        assert sorted(contents_of(folder)) == [".a.csv.qfl", "a.csv"]


@pytest.mark.parametrize("can_swap", [True, False])
def test_the_work_folder_never_has_the_only_copy_of_a_store(tmp_path, monkeypatch, can_swap):
    if not can_swap:
        monkeypatch.setattr(publishing, "_swapped", lambda *folders: False)
    folder, cube = tmp_path / "out", fields(8, 9, 2)[0]
    old, new = (write_tiff(tmp_path / f"{n}.tif", cube + n) for n in (0, 1))
    qfl.ingest(old, store := folder / "a.zarr")
    for _ in states_while_publishing(
        lambda: qfl.ingest(new, store, overwrite=True), folder, monkeypatch
    ):
        shutil.rmtree(folder / ".a.zarr.partial", ignore_errors=True)
        with pytest.raises(qfl.InputError, match="exists, and was made with another"):
            qfl.ingest(write_tiff(tmp_path / "third.tif", cube), store)
        assert np.unique(qfl.open_raster(store) - np.moveaxis(cube, 2, 0)).tolist() in ([0], [1])
        assert list(folder.iterdir()) == [store]


@pytest.mark.integration
def test_a_finished_run_clears_the_scratch_of_killed_ones(here, doomed, qfl_command):
    command = "predict pixels cube.tif -o out.tif"
    for scratch in "first", "second":
        doomed(f"{command} --scratch {scratch}", at=8)
        assert contents_of(Path(scratch))
    qfl.write_map(small_map(1), "out.tif", overwrite=True)
    assert not [*Path("first").iterdir(), *Path("second").iterdir(), *Path().glob(".out*")]


def test_a_killed_map_resumes_with_the_blocks_that_it_had(small_job, doomed):
    command = f"predict {small_job}/pixels {small_job}/cube.tif --workers 1 -o"
    whole = doomed(f"{command} whole.tif")
    killed = doomed(f"{command} map.tif", at=whole.files.index(whole.blocks[-1]) + 1)
    assert (killed.returncode, Path("map.tif").exists()) == (-signal.SIGKILL, False)
    assert len(doomed(f"{command} map.tif").blocks) == 1 < len(whole.blocks)
    np.testing.assert_array_equal(qfl.open_raster("map.tif"), qfl.open_raster("whole.tif"))


@pytest.mark.parametrize("command", ["predict {0}/pixels {0}/cube.tif", "ingest {0}/cube.tif"])
def test_a_job_on_the_cpu_refuses_cuda(qfl_command, small_job, monkeypatch, command):
    monkeypatch.setattr("qfl_dask.cli.computing.require_gpu", lambda: None)
    with pytest.raises(SystemExit, match=r"on the CPU alone\. Leave out --device cuda"):
        qfl_command(command.format(small_job), "-o out.zarr --device cuda")
