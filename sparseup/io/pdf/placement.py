"""The images that a PDF draws, and the largest size at which it draws each."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import pikepdf
from pikepdf import Array, Dictionary, Matrix, Name, Pdf, Rectangle, Stream

from sparseup.errors import InputError

POINTS_PER_INCH = 72
MAX_FORM_PLACEMENTS = 100_000
"""Forms that draw each other at different scales would take exponential time."""
_MIN_INLINE_IMAGE_BYTES = 256
"""Smaller inline images are glyphs and rules, and stay in the content stream."""
_OPERATORS = "q Q cm Do gs scn SCN"


@dataclass
class Placement:
    image: Stream
    page_number: int
    """The first page that draws the image, from 1."""
    height: float = 0.0
    width: float = 0.0
    """The largest lengths of the image's own sides on a page, in inches."""


def find_placements(pdf: Pdf, name: str) -> list[Placement]:
    """Return each image that a page draws, in page order. Inline images are converted to image objects."""
    placements: dict[tuple[int, int], Placement] = {}
    operations: dict[tuple[int, int], list[Any]] = {}
    visited: set[tuple[Any, ...]] = set()
    for page_number, page in enumerate(pdf.pages, 1):
        page.externalize_inline_images(_MIN_INLINE_IMAGE_BYTES)
        unit = _read_number(page.obj.get("/UserUnit"), 1) / POINTS_PER_INCH
        page_matrix, resources = Matrix().scaled(unit, unit), page.obj.get("/Resources")
        pending = list(_iterate_drawn(_parse(page), resources, page_matrix))
        pending += [
            (form, matrix @ page_matrix, resources) for form, matrix in _iterate_appearances(page.obj)
        ]
        stack: list[Any] = [(*item, ()) for item in reversed(pending)]
        while stack:
            stream, matrix, resources, ancestors = stack.pop()
            if stream.get("/Subtype") == Name.Image:
                placement = placements.setdefault(stream.objgen, Placement(stream, page_number))
                placement.width = max(placement.width, math.hypot(matrix.a, matrix.b))
                placement.height = max(placement.height, math.hypot(matrix.c, matrix.d))
                continue
            # A form without resources uses those of the page.
            key = stream.objgen, *matrix.shorthand[:4], "/Resources" in stream or -page_number
            if key in visited or stream.objgen in ancestors:
                continue
            visited.add(key)
            if len(visited) > MAX_FORM_PLACEMENTS:
                raise InputError(
                    f"{name}: draws forms at more than {MAX_FORM_PLACEMENTS:,} different scales."
                )
            if stream.objgen not in operations:
                operations[stream.objgen] = _parse(stream)
            drawn = _iterate_drawn(
                operations[stream.objgen],
                stream.get("/Resources", resources),
                _read_matrix(stream.get("/Matrix")) @ matrix,
            )
            stack += [(*item, (*ancestors, stream.objgen)) for item in reversed(list(drawn))]
    return list(placements.values())


def _parse(content: pikepdf.Page | Stream) -> list[Any]:
    return pikepdf.parse_content_stream(content, _OPERATORS)


def _iterate_drawn(
    operations: list[Any], resources: Any, base: Matrix
) -> Iterator[tuple[Stream, Matrix, Any]]:
    """Yield each image, form, tiling pattern and soft mask that `operations` use, with its matrix and `resources`."""
    matrix, saved = base, []
    for operands, operator in operations:
        stream, stream_matrix = None, matrix
        match str(operator):
            case "q":
                saved.append(matrix)
            case "Q":
                matrix = saved.pop() if saved else matrix
            case "cm":
                matrix = _read_matrix(Array(operands)) @ matrix
            case "Do" if operands:
                stream = _look_up(resources, "/XObject", operands[-1])
            case "gs" if operands:
                stream = _look_up(resources, "/ExtGState", operands[-1], "/SMask", "/G")
            case "scn" | "SCN" if operands:  # A pattern ignores the current matrix.
                stream, stream_matrix = _look_up(resources, "/Pattern", operands[-1]), base
        if isinstance(stream, Stream):
            yield stream, stream_matrix, resources


def _iterate_appearances(page: Any) -> Iterator[tuple[Stream, Matrix]]:
    """Yield each annotation's normal appearance, with the matrix that fits it to the annotation's rectangle."""
    annotations = page.get("/Annots")
    for annotation in annotations if isinstance(annotations, Array) else ():
        normal = _look_up(annotation, "/AP", "/N")
        for form in normal.values() if isinstance(normal, Dictionary) else [normal]:
            box, rectangle = (
                _read_numbers(_look_up(form, "/BBox"), 4),
                _read_numbers(_look_up(annotation, "/Rect"), 4),
            )
            if isinstance(form, Stream) and box and rectangle:
                source, target = (
                    _read_matrix(form.get("/Matrix")).transform(Rectangle(*box)),
                    Rectangle(*rectangle),
                )
                if source.width and source.height:
                    yield form, Matrix().scaled(target.width / source.width, target.height / source.height)


def _look_up(value: Any, *keys: Any) -> Any:
    """Follow `keys` through nested dictionaries. Return None where a viewer would ignore a malformed entry."""
    for key in keys:
        if not isinstance(value, Dictionary | Stream) or not isinstance(key, str | Name):
            return None
        value = value.get(key)
    return value


def _read_number(value: Any, default: float) -> float:
    return (_read_numbers(Array([value]), 1) or [default])[0]


def _read_numbers(array: Any, count: int) -> list[float] | None:
    if (
        isinstance(array, Array)
        and len(array) == count
        and all(isinstance(each, int | Decimal) for each in array)
    ):
        return [float(each) for each in array]
    return None


def _read_matrix(array: Any) -> Matrix:
    return Matrix(*(_read_numbers(array, 6) or ()))
