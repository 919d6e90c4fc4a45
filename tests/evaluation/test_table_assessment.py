import pytest

import qfl_dask as qfl


@pytest.fixture
def assess(tmp_path):
    def run(answers, truth, **options):
        (tmp_path / "answers.csv").write_text(answers)
        (tmp_path / "truth.csv").write_text(truth)
        return qfl.assess(tmp_path / "answers.csv", tmp_path / "truth.csv", **options)

    return run


def test_an_unclassified_or_unreadable_image_is_a_miss(assess):
    result = assess(
        "file,label,problem\nd/a.tif,sea,\nd/b.tif,unclassified,\nd/c.tif,,cut short\n"
        "d/e.tif,town,\nd/f.tif,town,\nd/g.tif,sea,\n",
        "file,class\na,Sea\nb,Sea\nc,town\ne,town\nf,Sea\nh,town\ni,town\n",
    )
    assert result["classes"] == ["Sea", "town", "unclassified"]
    assert result["confusion_matrix"] == [[1, 1, 1], [0, 1, 1], [0, 0, 0]]
    assert result["overall_accuracy"]["mean"] == result["unclassified"] == 0.4
    assert list(result["left_out"].values()) == [1, 2]


def test_tags_are_scored_by_their_cells_and_ranked_by_their_probabilities(assess):
    result = assess(
        "file,tags,p_sea,p_ship\na.tif,sea;ship,0.9,0.8\nb.tif,ship,0.4,0.9\n"
        "c.tif,unclassified,0.99,0.1\ne.tif,,0.3,0.2\n",
        "file,sea,ship\na,1,1\nb,1,0\nc,1,0\ne,0,0\n",
    )
    means = [
        [result[f"class_{name}"][tag]["mean"] for tag in ("sea", "ship")]
        for name in ("precision", "recall", "average_precision")
    ]
    assert means == [[1, 0.5], [pytest.approx(1 / 3), 1], [pytest.approx(11 / 12), 0.5]]
    assert result["mean_average_precision"]["mean"] == pytest.approx(17 / 24)


def test_a_table_of_one_kind_is_right_to_call_other_classes_other(assess):
    result = assess(
        "file,label\na.tif,ship\nb.tif,other\nc.tif,other\ne.tif,ship\n",
        "file,class\na,ship\nb,sea\nc,town\ne,sea\n",
    )
    assert result["confusion_matrix"] == [[2, 1], [0, 1]]
    assert result["counted_as_other"] == ["sea", "town"]


@pytest.mark.parametrize(
    ("answers", "options", "message"),
    [
        ("file,label\nb.tif,sea\n", {}, "No label in"),
        ("file,label\na.tif,sea\na.tif,town\n", {}, "several rows for a.tif"),
        ("file,tags,p_sea\na.tif,sea,high\n", {}, "not numbers from 0 to 1"),
        ("file,label\na.tif,sea\n", {"probability_sample": True}, "is for maps"),
    ],
)
def test_a_table_that_cannot_be_scored_names_the_cause(assess, answers, options, message):
    with pytest.raises(qfl.InputError, match=message):
        assess(answers, "file,class\na,sea\n", **options)
