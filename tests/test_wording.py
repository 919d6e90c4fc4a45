import ast
import re
from pathlib import Path

import qfl_dask

PACKAGE = Path(qfl_dask.__file__).parent
FLAG = re.compile(r"(?<![\w-])--[a-z][\w-]+")


def test_only_the_command_names_a_flag():
    found = [
        f"{file.relative_to(PACKAGE)}:{node.lineno}: {flag}"
        for file in PACKAGE.rglob("*.py")
        if PACKAGE / "cli" not in file.parents
        for node in ast.walk(ast.parse(file.read_text("utf-8")))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for flag in FLAG.findall(node.value)
    ]
    assert not found, "\n".join(found)
