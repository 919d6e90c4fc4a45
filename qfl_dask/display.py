"""How a fitted estimator shows itself in Jupyter."""

from collections.abc import Mapping
from html import escape
from typing import Any

from qfl_dask.errors import few

_MOST_ITEMS = 40


def _text(value: object) -> str:
    if isinstance(value, Mapping):
        return few((f"{name}: {_text(x)}" for name, x in value.items()), _MOST_ITEMS)
    if isinstance(value, list):
        return few(map(_text, value), _MOST_ITEMS)
    return f"{value:.4g}" if isinstance(value, float) else str(value)


class Summarised:
    """An estimator that Jupyter shows as a table of its `summary`."""

    def summary(self) -> dict[str, Any]:
        """What `info` says of the saved model. Empty before `fit`."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        facts = self.summary() or {"not fitted": repr(self)}
        cell = '<td style="text-align: left">{}</td>'.format
        rows = (
            f"<tr><th>{escape(name.replace('_', ' '))}</th>{cell(escape(_text(value)))}</tr>"
            for name, value in facts.items()
            if value
        )
        return f"<b>{type(self).__name__}</b><table>{''.join(rows)}</table>"

    def _repr_mimebundle_(self, **_: object) -> dict[str, str]:
        return {"text/plain": repr(self), "text/html": self._repr_html_()}
