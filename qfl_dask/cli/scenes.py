"""`qfl scenes ...`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeAlias

from cyclopts import App, Parameter

from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import JsonFile, Output, Overwrite, json_output, print_accuracy
from qfl_dask.cli.scene_flags import DEFAULT_FLAGS, FeatureFlags
from qfl_dask.errors import InputError

if TYPE_CHECKING:
    from qfl_dask.scenes.descriptors import Scenes
    from qfl_dask.scenes.model import Recipe

app = App(name="scenes", help="Tag collections of images with learned quaternion features.")

Images: TypeAlias = Annotated[
    list[str], Parameter(help="Folders, globs or files; or a zarr store or an STL-10 file.")
]
LabelledImages: TypeAlias = Annotated[
    list[str], Parameter(help="A folder with a subfolder for each class; or a store with labels.")
]
CodebookFlag: TypeAlias = Annotated[
    Path | None, Parameter(help="Use this codebook, and learn none from the images.")
]
Cost: TypeAlias = Annotated[
    float | None, Parameter(help="The SVMs' C. Default: chosen by cross-validation.")
]


def _recipe(
    scenes: "Scenes", codebook: Path | None, cost: float | None, flags: FeatureFlags
) -> "Recipe":
    from qfl_dask.scenes.descriptors import read_codebook
    from qfl_dask.scenes.model import Recipe

    recipe = Recipe(read_codebook(codebook) if codebook else flags.settings(), cost, flags.seed)
    if fixed := recipe.fixed_codebook(scenes):
        flags.require_agreement(fixed.settings, codebook or scenes.source)
    return recipe


@app.command(sort_key=1)
def learn(
    images: Images,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Learn a codebook from images. No labels are needed."""
    from qfl_dask.io.images.opening import as_collection
    from qfl_dask.io.model_store import write_model
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.scenes.learning import learn_codebook

    collection, settings = as_collection(images), flags.settings()
    with staged(output, "codebook", overwrite) as target, computing.session():
        write_model(target, "codebook", learn_codebook(collection, settings).to_data())
    print(f"Wrote {output}: {settings.n_words:,} words.")


@app.command(sort_key=2)
def encode(
    codebook: Annotated[Path, Parameter(help="A codebook, or a model or store that has one.")],
    images: Images,
    /,
    *,
    output: Output,
    overwrite: Overwrite = False,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Encode images into a feature store, which train, evaluate and predict take in their place."""
    from qfl_dask.io.images.opening import as_collection
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.scenes import encoding
    from qfl_dask.scenes.descriptors import read_codebook, write_features

    learned, collection = read_codebook(codebook), as_collection(images)
    with staged(output, "features", overwrite) as target, computing.session():
        write_features(encoding.encode(collection, learned), learned, target)
    print(f"Wrote {output}: {len(collection):,} images, {learned.settings.n_features:,} features.")


@app.command(sort_key=3)
def train(
    images: LabelledImages,
    /,
    *,
    output: Output,
    codebook: CodebookFlag = None,
    cost: Cost = None,
    fold: Annotated[int | None, Parameter(help="Train on this fold of STL-10, from 0.")] = None,
    overwrite: Overwrite = False,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Train a model on labelled images."""
    from qfl_dask.io.model_store import write_model
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.scenes.descriptors import as_scenes
    from qfl_dask.scenes.labels import find_labelled
    from qfl_dask.scenes.model import SceneModel

    scenes = as_scenes(images, fold)
    labelled = find_labelled(scenes.labels, len(scenes), scenes.source)
    recipe = _recipe(scenes, codebook, cost, flags)
    with staged(output, "scene model", overwrite) as target, computing.session():
        model = SceneModel.train(scenes, labelled, recipe)
        write_model(target, "scene model", model.to_data())
    print(
        f"Wrote {output}: {len(labelled.classes)} classes from {len(labelled.rows):,} images, "
        f"with C = {model.head.cost:g}."
    )
    print(f"Classes: {', '.join(map(str, labelled.classes))}")
    _mention_unlabelled(len(scenes) - len(labelled.rows))


@app.command(sort_key=4)
def evaluate(
    images: LabelledImages,
    /,
    *,
    train_fraction: Annotated[float, Parameter(help="The share of each class to train on.")] = 0.8,
    repeats: Annotated[int, Parameter(help="The number of random splits.")] = 5,
    codebook: CodebookFlag = None,
    cost: Cost = None,
    json_file: JsonFile = None,
    overwrite: Overwrite = False,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Measure accuracy on random splits into training and test images."""
    from qfl_dask.evaluation.scenes import evaluate_scenes
    from qfl_dask.scenes.descriptors import as_scenes

    scenes = as_scenes(images)
    recipe = _recipe(scenes, codebook, cost, flags)
    with json_output(json_file, overwrite) as save, computing.session():
        result = evaluate_scenes(scenes, recipe, train_fraction, repeats)
        save(result)
    print(
        f"{repeats} split(s) of {result['n_train']:,} training and {result['n_test']:,} test "
        f"images. The codebook was {result['codebook']}."
    )
    print_accuracy(result)
    _mention_unlabelled(result["n_unlabelled"])


def predict(
    model: Path, inputs: list[str], output: Path, overwrite: bool, computing: Computing
) -> None:
    from qfl_dask.io.outputs.staging import staged
    from qfl_dask.scenes.descriptors import as_scenes
    from qfl_dask.scenes.model import SceneModel, write_predictions

    if output.suffix.lower() != ".csv":
        raise InputError(f"{output} must end in .csv: the labels of images are a table.")
    trained, images = SceneModel.read(model), as_scenes(inputs)
    with staged(output, None, overwrite) as target, computing.session():
        write_predictions(trained.classify(images), target)
    print(f"Wrote {output}: {len(images):,} images.")


def _mention_unlabelled(count: int) -> None:
    if count:
        print(f"{count:,} image(s) lie outside the class folders, and have no label.")
