"""The same three labels in each form that users keep them in."""

import zipfile

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import pytest
import shapely

import qfl_dask as qfl
from qfl_dask.io.classes import typed_classes
from qfl_dask.io.labels.image_tables import labels_from_table
from qfl_dask.io.vector_files import describe_vectors
from qfl_dask.pixels.label_sample import read_every_label
from tests.support import GRID, fields, ground_box, write_shapes, write_tiff

PIXELS, NAMES = [(1, 2), (5, 20), (30, 7)], ["water", "crop", "forest"]
POINTS = gpd.GeoDataFrame(
    {"class": NAMES},
    geometry=[ground_box(y, x, y + 1, x + 1).centroid for y, x in PIXELS],
    crs=GRID["crs"],
).to_crs(4326)
TABLE = pd.DataFrame({"lon": POINTS.geometry.x, "lat": POINTS.geometry.y, "class": NAMES})


@pytest.fixture
def cube(tmp_path):
    return qfl.open_raster(write_tiff(tmp_path / "cube.tif", fields(bands=2)[0], **GRID))


def named_pixels(source, cube, **options):
    [pixels], names, _ = read_every_label([qfl.open_labels(source, like=cube, **options)])
    return {(y, x): names.get(k, k) for y, x, k in np.column_stack(pixels[:3]).tolist()}


def kml_folders(path):
    folders = "".join(
        f"<Folder><name>{name}</name><Placemark><name>Untitled</name><Point><coordinates>"
        f"{x},{y}</coordinates></Point></Placemark></Folder>"
        for x, y, name in TABLE.itertuples(index=False)
    )
    text = f'<kml xmlns="http://www.opengis.net/kml/2.2"><Document>{folders}</Document></kml>'
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("doc.kml", text)


def zipped(path, name):
    (folder := path.with_name("inner")).mkdir()
    POINTS.to_file(folder / name)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("inner/readme.txt", "Fields")
        for file in folder.rglob("*"):
            archive.write(file, file.relative_to(path.parent))


def marked_folder(path):
    (plain := path.parent.with_name("plain")).mkdir()
    POINTS.to_file(plain / "a.shp")
    plain.rename(path.parent)


def earth_engine(path):
    table = {"system:index": range(3), "cover": NAMES, ".geo": shapely.to_geojson(POINTS.geometry)}
    pd.DataFrame(table).to_csv(path, index=False)


def sexagesimal(path):
    def text(angle, letter):
        return f"{angle // 1:.0f}°{angle * 60 % 60 // 1:02.0f}'{angle * 3600 % 60:.2f}\"{letter}"

    lon, lat = TABLE["lon"].apply(text, letter="E"), TABLE["lat"].apply(text, letter="N")
    TABLE.assign(lon=lon, lat=lat).to_csv(path, index=False)


WRITERS = {
    "a.gdb": POINTS.to_file,
    "a.tab": POINTS.to_file,
    "a.sqlite": POINTS.to_file,
    "a.parquet": POINTS.to_parquet,
    "plain.parquet": TABLE.to_parquet,
    "a.gpx": POINTS.rename(columns={"class": "name"}).to_file,
    "a.kml": POINTS.rename(columns={"class": "Name"}).to_file,
    "a.kmz": kml_folders,
    "shapefile.zip": lambda path: zipped(path, "a.shp"),
    "geodatabase.zip": lambda path: zipped(path, "a.gdb"),
    "final!/a.shp": marked_folder,
    "a.xlsx": lambda path: pyogrio.write_dataframe(TABLE, path),
    "a.ods": lambda path: pyogrio.write_dataframe(TABLE, path),
    "a.txt": lambda path: TABLE.to_csv(path, sep=" ", index=False),
    "a.dat": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "export.csv": earth_engine,
    "minutes.csv": sexagesimal,
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_labels(cube, tmp_path, name):
    WRITERS[name](tmp_path / name)
    assert named_pixels(tmp_path / name, cube) == dict(zip(PIXELS, NAMES, strict=True))


def test_west_and_south_are_negative():
    axes = {"y": -np.arange(4) - 0.5, "x": np.arange(4) - 3.5}
    cube = qfl.open_raster(np.ones((4, 4, 1)), band_axis="last").assign_coords(axes)
    table = pd.DataFrame(
        {"lon": ["W 2 30", "-0°30'"], "lat": ["1d30m0sS", "3.5s"], "class": [1, 2]}
    )
    assert named_pixels(table, cube.rio.write_crs(4326)) == {(1, 1): 1, (3, 3): 2}


def test_swapped_coordinates_and_foreign_files_name_the_cause(cube, tmp_path):
    with pytest.raises(qfl.InputError, match="longitude and latitude swapped"):
        qfl.open_labels(TABLE.rename(columns={"lon": "lat", "lat": "lon"}), like=cube)
    (tmp_path / "a.docx").write_text("Notes on the fields")
    with pytest.raises(qfl.InputError, match=r"cannot be read as labels .* Labels are shapes"):
        qfl.open_labels(tmp_path / "a.docx", like=cube)


@pytest.mark.parametrize(
    ("columns", "names"),
    [
        ({"class": ["01", "001", "010"]}, {1: "001", 2: "01", 3: "010"}),
        ({"class": ["0101", "0102", "0201"]}, {101: "0101", 102: "0102", 201: "0201"}),
        ({"class": np.float32([1.1, 1.2, 2])}, {1: "1.1", 2: "1.2", 3: "2"}),
        ({"class": NAMES, "id": [7, 8, 9]}, {1: "crop", 2: "forest", 3: "water"}),
        ({"class": NAMES, "code": [80, 40, 10]}, {10: "forest", 40: "crop", 80: "water"}),
        ({"class": [80, 40, 10], "name": NAMES}, {10: "forest", 40: "crop", 80: "water"}),
    ],
)
def test_codes_and_names_both_survive(cube, columns, names):
    frame = gpd.GeoDataFrame(columns, geometry=POINTS.geometry)
    assert qfl.open_labels(frame, like=cube).class_names == names


def test_a_final_stop_or_another_unicode_form_is_the_same_class():
    names = ["Forêt", "Fore\u0302t.", "Forêt", "ﬁeld", "field", "field."]
    assert typed_classes(names).tolist() == ["Forêt"] * 3 + ["ﬁeld"] * 3


def test_a_mask_of_colours_has_a_class_for_each(cube, tmp_path):
    mask = np.zeros((45, 50, 3), "u1")
    mask[1, 2], mask[5, 20], mask[9:] = (0, 0, 255), (255, 200, 0), 155
    path = write_tiff(tmp_path / "mask.png", mask, driver="PNG")
    labels = qfl.open_labels(path, like=cube)
    assert labels.class_colours == labels.class_names == {1: "#0000ff", 2: "#9b9b9b", 3: "#ffc800"}
    assert read_every_label([labels]).left_out == {"pixel(s) of 0, taken as unlabelled": 448}
    found = named_pixels(path, cube, unlabelled="#9B9B9B")
    assert (len(found), found[0, 0], found[5, 20]) == (450, "#000000", "#ffc800")
    with pytest.raises(qfl.InputError, match="over 256 colours"):
        qfl.open_labels(np.random.default_rng(0).integers(0, 256, (45, 50, 3)), like=cube)


CATEGORIES = "<CategoryNames><Category/><Category>water</Category></CategoryNames>"
FIELDS = [("Value", 0, 5), ("Cover", 2, 0), ("R", 0, 6), ("G", 0, 7), ("B", 0, 8)]
ATTRIBUTES = (
    "<GDALRasterAttributeTable>{}<Row index='0'>{}</Row></GDALRasterAttributeTable>".format(
        "".join(
            f"<FieldDefn><Name>{x}</Name><Type>{y}</Type><Usage>{z}</Usage></FieldDefn>"
            for x, y, z in FIELDS
        ),
        "".join(f"<F>{cell}</F>" for cell in (1, "water", 0, 0, 200)),
    )
)


@pytest.mark.parametrize("sidecar", [CATEGORIES, ATTRIBUTES, None])
def test_a_raster_names_and_colours_its_classes(tmp_path, sidecar):
    path = write_tiff(tmp_path / "a.tif", np.ones((4, 4, 1), "u1"), **GRID)
    if sidecar:
        text = f"<PAMDataset><PAMRasterBand band='1'>{sidecar}</PAMRasterBand></PAMDataset>"
        (tmp_path / "a.tif.aux.xml").write_text(text)
    else:
        table = pd.DataFrame({"VALUE": [1], "COUNT": 16, "COVER": "water", "COLOR": "#0000C8"})
        pyogrio.write_dataframe(table, tmp_path / "a.tif.vat.dbf", driver="ESRI Shapefile")
    labels = qfl.open_labels(path)
    assert labels.class_names == {1: "water"}
    assert labels.attrs.get("class_colours") == (None if sidecar == CATEGORIES else {1: "#0000c8"})


def test_label_tables_of_an_archive_add_up(tmp_path, caplog):
    files = np.array([f"archive/scene{number}/rgb.tif" for number in range(4)], object)
    (tmp_path / "a.csv").write_text("file,cover\nscene0/rgb.tif,Forest\nscene1/rgb,Forest\n")
    columns = {"file": files[2:], "class": ["forest.", None], "why": "uncertain"}
    tables = [tmp_path / "a.csv", write_shapes(tmp_path / "b.gpkg", [None] * 2, **columns)]
    assert labels_from_table(tables, files, "cover").tolist() == ["Forest"] * 3 + [""]
    assert f"1 row(s) of {tables[1]} have no label" in caplog.text


def test_a_tag_that_one_table_never_asks_about_is_not_taken_for_a_no(tmp_path):
    files, tables = np.array(["a.tif", "b.tif"], object), [tmp_path / "a.csv", tmp_path / "b.csv"]
    tables[0].write_text("file,water,trees\na.tif,1,0\n")
    tables[1].write_text("file,road,trees\nb.tif,1,1\n")
    with pytest.raises(qfl.InputError, match=r"a\.csv has no column road"):
        labels_from_table(tables, files)
    tables[1].write_text("file,road,cars\na.tif,1,0\n")
    assert list(map(str, labels_from_table(tables, files))) == ["water;road", ""]


def test_a_file_of_several_fields_shows_their_values(cube, tmp_path):
    POINTS.rename(columns={"class": "cover"}).assign(day=4, by="me").to_file(tmp_path / "a.gpkg")
    assert describe_vectors(str(tmp_path / "a.gpkg"))["a"]["values"]["cover"] == NAMES
    with pytest.raises(qfl.InputError, match="cover: water, crop, forest\n  day: 4"):
        qfl.open_labels(tmp_path / "a.gpkg", like=cube)
