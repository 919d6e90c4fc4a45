import geopandas
import pandas as pd
import pytest

from tests.integration.support import ROOT

pytestmark = pytest.mark.integration


def run_notebook(path, tmp_path):
    import nbclient
    import nbformat

    notebook = nbformat.read(path, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    assert "None" in notebook.cells[0].source  # in place of the reader's own path
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    nbformat.write(notebook, tmp_path / path.name)
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert any("image/png" in output.get("data", ()) for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem)
def test_a_notebook_runs_from_top_to_bottom_and_shows_pictures(path, tmp_path):
    run_notebook(path, tmp_path)


def test_the_third_notebook_takes_landsat_to_a_map_areas_and_a_report(real_data, tmp_path):
    (tmp_path / "landsat-nc").symlink_to(real_data / "landsat-nc")
    run_notebook(next(ROOT.glob("notebooks/3-*.ipynb")), tmp_path)
    areas = pd.read_csv(tmp_path / "my-map/areas.csv").set_index("class")["hectares"]
    polygons = geopandas.read_file(tmp_path / "my-map/map.gpkg", layer=0)
    assert areas.idxmax() == "forest"
    assert polygons["hectares"].sum() == pytest.approx(areas.sum(), rel=1e-4)
    assert "Overall accuracy" in (tmp_path / "my-map/report.html").read_text("utf-8")
