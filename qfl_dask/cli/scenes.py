"""The commands that learn from, encode, evaluate and search collections of images."""

from typing import Annotated, TypeAlias

from cyclopts import App, Parameter

import qfl_dask as qfl
from qfl_dask.cli.computing import DEFAULT_COMPUTING, Computing
from qfl_dask.cli.outputs import (
    DEFAULT_FINDINGS,
    Destination,
    Findings,
    Update,
    report_archive,
)
from qfl_dask.cli.scene_exploring import explore, name
from qfl_dask.cli.scene_flags import DEFAULT_FLAGS, FeatureFlags, is_feature_store
from qfl_dask.cli.scene_search import search
from qfl_dask.errors import AlreadyFinished

app = App(
    name="scenes",
    help="Learn features from an archive of images, then label, search or explore it.",
)

Images: TypeAlias = Annotated[
    list[str],
    Parameter(help="Folders, globs or files; or a CSV manifest, a zarr store or an STL-10 file."),
]
LabelledImages: TypeAlias = Annotated[
    list[str],
    Parameter(help="Images, or a zarr store of their features or embeddings."),
]
LabelTable: TypeAlias = Annotated[
    list[str] | None,
    Parameter(
        help="A CSV of file and class or tags, in place of class folders. It may be repeated."
    ),
]
LabelField: TypeAlias = Annotated[
    str | None,
    Parameter(help="The CSV's class column. Default: class, label, or the only other one."),
]
CodebookFlag: TypeAlias = Annotated[
    str | None, Parameter(help="Use this codebook, and learn none from the images.")
]
Cost: TypeAlias = Annotated[
    float | None,
    Parameter(
        help="The cost C of a training error: less is more regularised. Default: cross-validated."
    ),
]


@app.command(sort_key=1)
def learn(
    images: Images,
    /,
    *,
    destination: Destination,
    flags: FeatureFlags = DEFAULT_FLAGS,
    computing: Computing = DEFAULT_COMPUTING,
) -> None:
    """Learn from unlabelled images a codebook: the filters that turn an image into features.

    qfl scenes learn archive/ -o codebook.qfl
    """
    features = flags.features_to_learn().set_params(device=computing.device)
    with computing.session(on_device=True):
        if not features.fit_to(images, **vars(destination), scratch=computing.scratch):
            raise AlreadyFinished(destination.path)
    print(f"Wrote {destination.path}: a codebook for {features.codebook_.n_features:,} features.")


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
    """Describe each image by a row of features, in a store for search, train and predict.

    qfl scenes encode codebook.qfl archive/ -o features.zarr
    """
    from qfl_dask.features.quaternion.extractors import load_extractor

    features = load_extractor(codebook).set_params(device=computing.device)
    with computing.session(on_device=True):
        summary = features.transform_to(
            images, **vars(destination), update=update, scratch=computing.scratch
        )
    report_archive(summary, destination.path, f", {features.summary()['features']:,} features")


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
    """Train a model on labelled images, or on their features.

    qfl scenes train examples/ -o model.qfl
    qfl scenes train features.zarr --labels known.csv -o model.qfl
    """
    from qfl_dask.reports.scenes import unlabelled_parts

    model = flags.classifier(images, codebook, C=cost, device=computing.device)
    options = {"y": labels, "field": label_field, "fold": fold, "scratch": computing.scratch}
    with computing.session(on_device=not is_feature_store(images)):
        if not model.fit_to(images, **vars(destination), **options):
            raise AlreadyFinished(destination.path)
    noun = "tags" if "tags" in model.summary() else "classes"
    print(
        f"Wrote {destination.path}: {len(model.classes_)} {noun} from {model.n_labelled_:,} images."
    )
    classes = f"{noun.title()}: {', '.join(map(str, model.classes_))}"
    n_used = model.summary().get("unlabelled_used", 0)
    print(classes, *unlabelled_parts(model.n_unlabelled_, n_used), sep="\n")


@app.command(sort_key=4)
def evaluate(
    images: LabelledImages,
    /,
    *,
    train_fraction: Annotated[float, Parameter(help="The part of each class to train on.")] = 0.8,
    per_class: Annotated[
        int | None,
        Parameter(help="Train on this many labels a class, with the other images as unlabelled."),
    ] = None,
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
    model = flags.classifier(images, codebook, C=cost, device=computing.device)
    with computing.session(on_device=not is_feature_store(images)):
        result = qfl.evaluate_scenes(
            images,
            labels,
            model=model,
            train_fraction=train_fraction,
            per_class=per_class,
            repeats=repeats,
            field=label_field,
            **vars(findings),
        )
    print(result)


app.command(search, sort_key=5)
app.command(explore, sort_key=6)
app.command(name, sort_key=7)
