import pytest

from tests.integration.support import ROOT

pytestmark = pytest.mark.integration


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda x: x.stem)
def test_a_notebook_runs_from_top_to_bottom_and_shows_pictures(path, tmp_path):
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
