import re

import pytest

from qfl_dask.cli.messages import with_flags


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("Set `band_axis`: first or last.", "Set --band-axis: first or last."),
        ("Give `unlabelled=0`, or pass `stack=True`.", "Give --unlabelled 0, or pass --stack."),
        ("Give `recode=False`.", "Give --no-recode."),
        ("Say (`mask_values=[3, 8]`).", "Say (--mask-values 3,8)."),
        ("Name `variable='A,B,C'`", "Name --variable A,B,C"),
        ("`variable`, or `variable` of `open_labels`.", "--variable, or --label-variable."),
        ("`crs` of `open_labels`, `field`, `layer`", "--label-crs, --label-field, --label-layer"),
        ("`json_file` needs a name.", "--json needs a name."),
        ("resolution must be above zero.", "--resolution must be above zero."),
    ],
)
def test_parameters_become_flags(message, shown):
    assert with_flags(message) == shown


@pytest.mark.parametrize(
    "message", ["`mask`.tif is damaged.", "a/`bands` is empty.", "`bands`/a.tif", "Call `no_flag`."]
)
def test_other_backticks_stay(message):
    assert with_flags(message) == message


def test_a_typed_name_with_backticks_and_spaces_stays(qfl_command, tmp_path):
    path = tmp_path / "my `mask` file.tif"
    with pytest.raises(SystemExit, match=re.escape(f"{path} does not exist")):
        qfl_command("info", path)
