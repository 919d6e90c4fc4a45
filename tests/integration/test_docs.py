"""Each block of code in the manual is run, on small files with the names that it uses.

Where a page shows its output for public data, it is run on that, and the output is compared.
"""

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

GUIDE, SERIES = ROOT / "docs/analysts.md", ROOT / "docs/series.md"
ON_SAMPLES = [ROOT / f"docs/{name}.md" for name in ("pixels", "rasters", "labels")]
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if blocks_of(page) and page not in (GUIDE, SERIES, *ON_SAMPLES)
]
# A table is saved under the name that the paragraph before it gives.
NAMED_TABLE = re.compile(r"`([\w-]+\.csv)`(?:[^`\n]|\n(?!\n))*\n\n```csv\n([^`]*)```")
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
    plots = pd.DataFrame(corners, columns=["row", "col"])
    plots["biomass"] = np.linspace(20, 180, len(plots))
    plots.to_csv(root / "plots.csv", index=False)
    write_shapes(root / "plots.gpkg", points, biomass=plots["biomass"].to_numpy())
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
    rows = (f"{file.name},{file.parent.name}\n" for file in folder.glob("*/*[5-9].tif"))
    (root / "check.csv").write_text("file,class\n" + "".join(rows))
    for name in "ship", "harbor":
        rows = (f"rows{number},{name}\n" for number in range(4))
        (root / f"{name}s.csv").write_text("file,class\n" + "".join(rows))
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


def run_command(line, qfl_command, answer):
    """Run a line of shell, and fill in any labelling page that it writes. Returns its output."""
    program, *words = shlex.split(line, comments=True)
    assert program in ("qfl", "./run")
    paths = (path for word in words for path in sorted(Path().glob(word)) or [Path(word)])
    printed = qfl_command(*paths)
    if words[0] in ("suggest", "sample") and words[-1].endswith(".html"):
        fill_in(Path(words[-1]), answer)
    return printed.out + printed.err


def run_code(page, qfl_command, answer=in_turn):
    """Run a page's blocks in the working folder. Returns what each command or block printed."""
    for name, table in NAMED_TABLE.findall(page.read_text("utf-8")):
        Path(name).write_text(table)
    table = np.random.default_rng(0).normal(size=(60, 240))
    names, printed = {"X": table, "y": table[:, 0] > 0, "__name__": __name__}, []
    for kind, text in blocks_of(page):
        for code in text.replace("\\\n", "").splitlines() if kind == "sh" else [text]:
            for name in WRITTEN.findall(code):  # as for a reader who has not run the others
                remove(Path(name))
            if kind == "python":
                exec(code, names)
                printed.append("")
            elif kind == "sh" and code.strip() and not code.startswith(("#", *RUN_BY_CI)):
                printed.append(run_command(code, qfl_command, answer))
    return printed


def wording(text):
    """The lines of some output without their figures, which differ a little between CPUs."""
    lines = (re.sub(r"[-+]?\d[\d,.]*", "0", line) for line in text.splitlines())
    return {" ".join(line.split()) for line in lines} - {"", "…"}


def assert_output_is_as_shown(page, printed):
    shown = wording("".join(text for kind, text in blocks_of(page) if kind == "text"))
    assert shown
    assert not shown - wording("\n".join(printed))


def link_files_of(folder):
    for file in folder.iterdir():
        Path(file.name).symlink_to(file)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_of_a_page_runs(page, files, tmp_path, qfl_command):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    assert run_code(page, qfl_command)


@pytest.mark.parametrize("page", ON_SAMPLES, ids=lambda page: page.name)
def test_a_page_shows_what_the_sample_files_give(page, files, tmp_path, qfl_command):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    samples = qfl.sample_data(tmp_path / "samples")
    for name in "cube.tif", "fields.gpkg":
        shutil.copy(samples / name, name)
    assert_output_is_as_shown(page, run_code(page, qfl_command))


def test_the_page_on_series_shows_what_its_data_give(real_data, files, tmp_path, qfl_command):
    shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    link_files_of(real_data / "mato-grosso")
    assert_output_is_as_shown(SERIES, run_code(SERIES, qfl_command))


def test_the_analysts_guide_ends_in_a_better_map_with_areas_and_reports(real_data, qfl_command):
    link_files_of(real_data / "landsat-nc")
    truth = qfl.open_raster("strata.tif").values[0]
    names = ["developed", "agriculture", "herbaceous", "shrubland", "forest", "water", "sediment"]

    def from_truth(rows, _):
        return pd.Series(truth[rows["row"], rows["col"]]).map(dict(enumerate(names, 1)))

    assert_output_is_as_shown(GUIDE, run_code(GUIDE, qfl_command, from_truth))
    areas = pd.read_csv("areas.csv").set_index("class")["hectares"]
    has_data = np.isfinite(qfl.open_raster("scene.zarr")).all("band")
    assert areas.sum() == pytest.approx(int(has_data.sum()) * 28.5**2 / 10_000, rel=1e-4)
    assert areas.idxmax() == "forest"
    points = "landsat96_points.shp"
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
