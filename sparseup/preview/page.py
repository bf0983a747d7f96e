"""A preview as a self-contained HTML page with a before-and-after slider."""

import base64
import html
import io
import string
from importlib import resources
from typing import BinaryIO

from PIL import Image

from sparseup.preview.types import Panel, Preview


def write_page(preview: Preview, stream: BinaryIO) -> None:
    """Write the page. Names and labels are HTML-escaped, and never enter the script."""
    template = string.Template(resources.files(__package__).joinpath("page.html").read_text("utf-8"))
    height, width = preview.panels[0].pixels.shape[:2]
    page = template.substitute(
        name=html.escape(preview.name),
        caption=html.escape(preview.caption),
        width=width,
        height=height,
        options="".join(f"<option>{html.escape(panel.label)}</option>" for panel in preview.panels),
        images="".join(map(_format_image_element, preview.panels)),
    )
    stream.write(page.encode("utf-8", "backslashreplace"))


def _format_image_element(panel: Panel) -> str:
    Image.fromarray(panel.pixels).save(encoded := io.BytesIO(), "PNG", compress_level=1)
    source = "data:image/png;base64," + base64.b64encode(encoded.getbuffer()).decode()
    return f'<img alt="{html.escape(panel.label)}" title="{html.escape(panel.description)}" src="{source}">'
