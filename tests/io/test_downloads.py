import fsspec
import pytest

from qfl_dask.io import downloads


@pytest.fixture
def urls(tmp_path):
    paths = [f"memory://{tmp_path.name}/{number}.img" for number in range(20)]
    for path in paths:
        fsspec.filesystem("memory").pipe_file(path, b"pixels")
    return paths


def test_the_dates_of_a_long_series_are_each_downloaded_once(urls):
    copies = list(map(downloads.local_copy, urls))
    assert list(map(downloads.local_copy, urls)) == copies
    assert {copy.read_bytes() for copy in copies} == {b"pixels"}


def test_past_a_limit_of_bytes_the_oldest_downloads_are_deleted(urls, monkeypatch):
    monkeypatch.setattr(downloads, "_MOST_BYTES", 10)
    copies = list(map(downloads.local_copy, urls))
    assert [copy.exists() for copy in copies] == [False] * 4 + [True] * 16
