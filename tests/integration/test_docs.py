"""Each block of code in the manual is run, on small files with the names that it uses."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import shapely

import qfl_dask as qfl
from qfl_dask.locations import remove
from tests.integration.support import ROOT, blocks_of, run
from tests.support import GRID, fields, ground_box, texture, write_shapes, write_tiff

pytestmark = pytest.mark.integration

GUIDE = ROOT / "docs/analysts.md"  # which is run on its own, real scene
PAGES = [x for x in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if blocks_of(x)]
PAGES.remove(GUIDE)
WRITTEN = re.compile(r'(?:-o |\.save\("|write_map\(.*, "|_to\("[^"]*", ")([\w.-]+)')
RUN_BY_CI = ("scripts/test", "scripts/integration")


def write_rasters(root):
    cube, truth, _ = fields(45, 52, 6)
    corners = [(y, x) for y in (1, 16, 31) for x in (1, 14, 27, 40)]
    crops = [{3: "corn", 7: "hay", 300: "woods"}[truth[corner]] for corner in corners]
    for name in "fields.gpkg", "fields.shp", "north.gpkg", "south.gpkg":
        write_shapes(root / name, [ground_box(y, x, y + 6, x + 6) for y, x in corners], crop=crops)
    points = [shapely.centroid(ground_box(y + 9, x, y + 10, x + 1)) for y, x in corners]
    write_shapes(root / "check-points.gpkg", points, crop=crops)
    tree = np.linspace(0.1, 0.9, len(points))
    cover = {"tree": tree, "grass": (1 - tree) / 2, "soil": (1 - tree) / 2}
    write_shapes(root / "plots.gpkg", points, biomass=200 * tree, **cover)
    parcels = [ground_box(0, x, 45, x + 6.5) for x in np.arange(0, 52, 6.5)]
    write_shapes(root / "parcels.gpkg", parcels, cover=["roof", "tree"] * 4)
    for name in "cube", "north", "south", "scenes/a", "scenes/b":
        write_tiff(root / f"{name}.tif", cube, **GRID)
    clear = np.full((*truth.shape, 1), 64, np.uint16)
    for prefix in "LC09_L2SP_", "may/LC09_", "june/LC09_":
        write_tiff(root / f"{prefix}QA_PIXEL.TIF".replace("/LC09_", "/"), clear, **GRID)
        for band in range(6):
            write_tiff(root / f"{prefix}SR_B{band + 2}.TIF", cube[..., band, None], **GRID)
    model = qfl.PixelClassifier().fit(root / "cube.tif", root / "fields.gpkg")
    qfl.write_map(model.save(root / "crops.qfl").predict(root / "cube.tif"), root / "map.tif")

    granule = root / "S2B_MSIL2A.SAFE/GRANULE/L2A/IMG_DATA/R10m"
    lossless = GRID | {"driver": "JP2OpenJPEG", "quality": 100, "reversible": True}
    for band in 2, 3, 4:
        write_tiff(
            granule / f"T33UUU_20240601T100000_B0{band}_10m.jp2",
            cube[..., band, None].astype("u2"),
            **lossless,
        )
    classification = granule.with_name("R20m") / "T33UUU_20240601T100000_SCL_20m.jp2"
    write_tiff(classification, clear.astype("u1"), **lossless)
    qfl.PixelClassifier().fit(root / "S2B_MSIL2A.SAFE", root / "fields.gpkg").save(root / "s2.qfl")


@pytest.fixture(scope="session")
def files(tmp_path_factory, folder, classifier):
    write_rasters(root := tmp_path_factory.mktemp("manual"))
    for name in "images", "archive", "new-tiles":
        shutil.copytree(folder, root / name)
    shutil.copy(folder / "rows/rows0.tif", root / "query.tif")
    write_tiff(root / "big.tif", texture("rows", np.random.default_rng(0), 330, 330), **GRID)
    rows = (f"{file.name},{file.parent.name}\n" for file in folder.glob("*/*[0-4].tif"))
    (root / "known.csv").write_text("file,class\n" + "".join(rows))
    tags = "".join(f"{file.name},{file.parent.name};tile\n" for file in folder.glob("*/*.tif"))
    for name in "tags.csv", "truth.csv":
        (root / name).write_text("file,tags\n" + tags)
    (root / "ships.csv").write_text("file,class\n" + "".join(f"rows{i},ship\n" for i in range(4)))
    (root / "legend.csv").write_text("class,code,name\ncorn,40,Farmland\nhay,40,Farmland\n")
    shutil.copytree(folder / "rows", root / "wanted")
    shutil.copytree(folder / "checks", root / "unwanted")
    (root / "names.csv").write_text("group,class\n1,forest\n2,water\n")
    classifier.save(root / "scenes.qfl").features_.save(root / "codebook.qfl")
    classifier.features_.transform_to(root / "archive", root / "features.zarr")
    return root


def in_turn(rows, classes):
    return np.resize(classes, len(rows))


def fill_in(page, answer):
    """Save the file of a labelling page, with the classes that `answer` gives its rows."""
    sheet = json.loads(re.search(r'^\}\)\((.*), "qfl-', page.read_text("utf-8"), re.MULTILINE)[1])
    rows = pd.DataFrame(sheet["rows"], columns=sheet["columns"])
    rows["class"] = answer(rows, [name for name, _ in sheet["classes"]])
    rows.to_csv(sheet["fileName"], index=False)


def run_code(page, qfl_command, answer=in_turn):
    """Run a page's blocks in the working folder. Returns how many commands and blocks that was."""
    blocks, n_run = blocks_of(page), 0
    Path("scenes.csv").write_text("".join(text for kind, text in blocks if kind == "csv"))
    table = np.random.default_rng(0).normal(size=(60, 240))
    names = {"X": table, "y": table[:, 0] > 0, "__name__": __name__}
    for kind, text in blocks:
        for code in text.replace("\\\n", "").splitlines() if kind == "sh" else [text]:
            for name in WRITTEN.findall(code):  # as for a reader who has not run the others
                remove(Path(name))
            words = shlex.split(code, comments=True) if kind == "sh" else []
            if kind == "python":
                exec(code, names)
            elif words and words[0] not in RUN_BY_CI:
                assert words[0] in ("qfl", "./run")
                qfl_command(*(x for w in words[1:] for x in sorted(Path().glob(w)) or [Path(w)]))
                if words[1] in ("suggest", "sample") and words[-1].endswith(".html"):
                    fill_in(Path(words[-1]), answer)
            n_run += kind == "python" or bool(words)
    return n_run


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, files, tmp_path, qfl_command):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    assert run_code(page, qfl_command)


def test_the_analysts_guide_ends_in_a_better_map_with_areas_and_reports(real_data, qfl_command):
    Path("landsat-nc").symlink_to(real_data / "landsat-nc")
    Path("legend.csv").write_text(dict(blocks_of(GUIDE))["csv"])
    truth = qfl.open_raster("landsat-nc/strata.tif").values[0]
    names = ["developed", "agriculture", "herbaceous", "shrubland", "forest", "water", "sediment"]

    def from_truth(rows, _):
        return pd.Series(truth[rows["row"], rows["col"]]).map(dict(enumerate(names, 1)))

    run_code(GUIDE, qfl_command, from_truth)
    areas = pd.read_csv("areas.csv").set_index("class")["hectares"]
    has_data = np.isfinite(qfl.open_raster("scene.zarr")).all("band")
    assert areas.sum() == pytest.approx(int(has_data.sum()) * 28.5**2 / 10_000, rel=1e-4)
    assert areas.idxmax() == "forest"
    points = "landsat-nc/landsat96_points.shp"
    first, final = (
        qfl.assess(x, points)["overall_accuracy"]["mean"] for x in ("land-cover.tif", "final.tif")
    )
    assert 0.6 < first < final
    assert "95%" in Path("final.html").read_text("utf-8")


def test_the_site_builds_with_every_command_and_public_name(tmp_path):
    run("mkdocs", "build", "--site-dir", tmp_path / "site", cwd=ROOT)
    api, cli = (Path(f"site/{x}/index.html").read_text("utf-8") for x in ("api", "cli"))
    without_entry = {name for name in qfl.__all__ if f'id="qfl_dask.{name}"' not in api}
    assert without_entry == {"InputError", "__version__"}
    assert all(flag in cli for flag in ("--train-fraction", "--label-field", "--window"))
