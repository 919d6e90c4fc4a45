"""What all of qfl's HTML pages share. Each is one file that holds its own images."""

import base64
import io
from typing import Any

from qfl_dask.kernels import Array
from qfl_dask.version import __version__

_LOSSLESS_UP_TO = 64 * 64  # pixels


def data_url(pixels: Array, is_exact: bool = False) -> str:
    """8-bit (y, x, 3) as the source of an image: a PNG if small or `is_exact`, and else a JPEG."""
    from PIL import Image

    image, buffer = Image.fromarray(pixels), io.BytesIO()
    kind = "png" if is_exact or image.width * image.height <= _LOSSLESS_UP_TO else "jpeg"
    image.save(buffer, kind, quality=90, subsampling=0, compress_level=3)
    return f"data:image/{kind};base64,{base64.b64encode(buffer.getvalue()).decode()}"


def render(template: str, **values: Any) -> str:
    """Fill in a template, named by its path in the package. Every value is escaped."""
    import jinja2

    loader = jinja2.PackageLoader("qfl_dask", ".")
    environment = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True)
    return environment.get_template(template).render(version=__version__, **values)
