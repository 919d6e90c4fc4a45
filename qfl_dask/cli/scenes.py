"""`qfl scenes ...`"""

from typing import TYPE_CHECKING, Annotated, TypeAlias

from cyclopts import App, Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import (
    DEFAULT_FINDINGS,
    Destination,
    Findings,
    JsonFile,
    Overwrite,
    Update,
    picture_output,
    report_archive,
)
from qfl_dask.cli.scene_flags import DEFAULT_FLAGS, FeatureFlags
from qfl_dask.errors import InputError

if TYPE_CHECKING:
    from qfl_dask.scenes.descriptors import Scenes
    from qfl_dask.scenes.model import Recipe

app = App(name="scenes", help="Tag collections of images with learned quaternion features.")

Images: TypeAlias = Annotated[
    list[str],
    Parameter(help="Folders, globs or files; or a CSV manifest, a zarr store or an STL-10 file."),
]
LabelledImages: TypeAlias = Annotated[
    list[str],
    Parameter(help="Images or their feature store, labelled by subfolders or by --labels."),
]
LabelTable: TypeAlias = Annotated[
    str | None, Parameter(help="A CSV of file and class, in place of the class folders.")
]
LabelField: TypeAlias = Annotated[
    str | None, Parameter(help="Its class column. Default: class, label, or the only other one.")
]
CodebookFlag: TypeAlias = Annotated[
    str | None, Parameter(help="Use this codebook, and learn none from the images.")
]
Cost: TypeAlias = Annotated[
    float | None, Parameter(help="The SVMs' C. Default: chosen by cross-validation.")
]


def _recipe(
    scenes: "Scenes", codebook: str | None, cost: float | None, flags: FeatureFlags, device: str
) -> "Recipe":
    from qfl_dask.locations import locate
    from qfl_dask.scenes.descriptors import read_codebook
    from qfl_dask.scenes.model import Recipe

    recipe = Recipe(
        read_codebook(locate(codebook)) if codebook else flags.settings(), cost, flags.seed, device
    )
    if fixed := recipe.fixed_codebook(scenes):
        flags.require_agreement(fixed.settings, codebook or scenes.source)
    return recipe


@app.command(sort_key=1)
def learn(
    images: Images,
    /,
    *,
    destination: Destination,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Learn a codebook from images. No labels are needed."""
    from qfl_dask.features.quaternion.learning import learn_codebook
    from qfl_dask.io.images.opening import as_collection
    from qfl_dask.io.model_store import write_model
    from qfl_dask.io.outputs.staging import model_job
    from qfl_dask.scenes.archives import training_facts

    collection, settings = as_collection(images), flags.settings()
    output, facts = (
        destination.output(computing),
        training_facts(collection, [], flags.seed, settings),
    )
    with (
        model_job(output, "codebook", device=computing.encoder, **facts) as job,
        computing.session(),
    ):
        write_model(
            job.target,
            "codebook",
            (learned := learn_codebook(collection, settings, computing.encoder)).to_data(),
        )
    print(f"Wrote {output.path}: a codebook for {learned.n_features:,} features.")


@app.command(sort_key=2)
def encode(
    codebook: Annotated[str, Parameter(help="A codebook, or a model or store that has one.")],
    images: Images,
    /,
    *,
    destination: Destination,
    update: Update = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Encode images into a feature store, which train, evaluate and predict take in their place."""
    from qfl_dask.io.images.opening import as_collection
    from qfl_dask.locations import locate
    from qfl_dask.scenes.archives import encode_archive
    from qfl_dask.scenes.descriptors import read_codebook

    learned = read_codebook(locate(codebook)).on(computing.encoder)
    collection = as_collection(images)
    output = destination.output(computing, update)
    with computing.session():
        summary = encode_archive(collection, learned, output)
    report_archive(summary, output.path, f", {learned.n_features:,} features")


@app.command(sort_key=3)
def train(
    images: LabelledImages,
    /,
    *,
    destination: Destination,
    labels: LabelTable = None,
    label_field: LabelField = None,
    codebook: CodebookFlag = None,
    cost: Cost = None,
    fold: Annotated[int | None, Parameter(help="Train on this fold of STL-10, from 0.")] = None,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Train a model on labelled images."""
    from qfl_dask.io.model_store import write_model
    from qfl_dask.io.outputs.staging import model_job
    from qfl_dask.reports.accuracy import unlabelled_parts
    from qfl_dask.scenes.archives import training_facts
    from qfl_dask.scenes.descriptors import as_scenes, labels_of
    from qfl_dask.scenes.labels import find_labelled
    from qfl_dask.scenes.model import SceneModel

    scenes = as_scenes(images, fold)
    labelled = find_labelled(
        classes := labels_of(scenes, labels, label_field), len(scenes), scenes.source
    )
    recipe = _recipe(scenes, codebook, cost, flags, computing.encoder)
    output = destination.output(computing)
    facts = training_facts(scenes, classes, flags.seed, recipe.identity, fold)
    with (
        model_job(output, "scene model", device=recipe.device, **facts) as job,
        computing.session(),
    ):
        model = SceneModel.train(scenes, labelled, recipe)
        write_model(job.target, "scene model", model.to_data())
    print(
        f"Wrote {output.path}: {len(labelled.classes)} classes from {len(labelled.rows):,} images, "
        f"with C = {model.head.cost:g}."
    )
    print(f"Classes: {', '.join(map(str, labelled.classes))}")
    for sentence in unlabelled_parts(len(scenes) - len(labelled.rows)):
        print(sentence)


@app.command(sort_key=4)
def evaluate(
    images: LabelledImages,
    /,
    *,
    train_fraction: Annotated[float, Parameter(help="The share of each class to train on.")] = 0.8,
    repeats: Annotated[int, Parameter(help="The number of random splits.")] = 5,
    labels: LabelTable = None,
    label_field: LabelField = None,
    codebook: CodebookFlag = None,
    cost: Cost = None,
    findings: Findings = DEFAULT_FINDINGS,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Measure accuracy on random splits into training and test images."""
    from qfl_dask.io.outputs.staging import facts_of
    from qfl_dask.reports.scenes import scene_report
    from qfl_dask.scenes.archives import training_facts
    from qfl_dask.scenes.descriptors import as_scenes, labels_of

    scenes = as_scenes(images)
    recipe = _recipe(scenes, codebook, cost, flags, computing.encoder)
    classes = labels_of(scenes, labels, label_field)
    settings = recipe.identity, train_fraction, repeats
    from qfl_dask.reports.delivery import deliver

    with computing.session():
        print(
            deliver(
                lambda: scene_report(scenes, recipe, train_fraction, repeats, classes),
                lambda: facts_of(
                    device=recipe.device, **training_facts(scenes, classes, flags.seed, *settings)
                ),
                **vars(findings),
            )
        )


@app.command(sort_key=5)
def search(
    features: Annotated[str, Parameter(help="What `scenes encode` wrote.")],
    query: Annotated[str, Parameter(help="An image, or the name of one in the store.")],
    /,
    *,
    top: Annotated[int, Parameter(help="How many images to find.")] = 10,
    sheet: Annotated[str | None, Parameter(help="Also draw them into this PNG file.")] = None,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """List the images of a feature store that are most like the query."""
    from qfl_dask.reports.delivery import json_output
    from qfl_dask.scenes.search import search

    with json_output(json_file, overwrite) as save, picture_output(sheet, overwrite) as draw:
        with computing.session():
            found = search(features, query, top)
        if len(found) > 1:
            raise InputError(f"{query} is {len(found):,} images, and a search takes one.")
        columns = (x.values[0].tolist() for x in (found, found.file, found.label))
        rows = [
            dict(zip(("similarity", "file", "label"), x, strict=True))
            for x in zip(*columns, strict=True)
        ]
        save({"query": found["query"].item(), "results": rows})
        draw(lambda pictures: pictures.similar(found))
    for row in rows:
        print(f"{row['similarity']:.4f}  {row['file']}")
