"""Regex-based XML editing that preserves all other bytes, in linear time even for malformed input.

`names` is a regular expression without groups. A property is an attribute, or an element that contains only text.
"""

import math
import re
from collections.abc import Callable, Iterator

Editor = Callable[[bytes], bytes]


def _build_property_pattern(names: str) -> bytes:
    return rf"""(\s(?:{names})\s*=\s*["']|<(?:{names})(?:\s[^<>]*)?(?<!/)>)([^"'<]*)""".encode()


def get_value(xml: bytes, names: str) -> bytes | None:
    """Return the value of the first property that matches `names`."""
    match = re.search(_build_property_pattern(names), xml)
    return match[2].strip() if match else None


def get_number(xml: bytes, names: str) -> float | None:
    try:
        result = float(get_value(xml, names) or b"")
    except ValueError:
        return None
    return result if math.isfinite(result) else None


def edit(xml: bytes, names: str, editor: Editor) -> bytes:
    return re.sub(_build_property_pattern(names), lambda match: match[1] + editor(match[2]), xml)


def assign(xml: bytes, names: str, value: object) -> bytes:
    return edit(xml, names, lambda _: str(value).encode())


def apply_to_number(text: bytes, function: Callable[[float], float], as_integer: bool = False) -> bytes:
    """Apply `function` to a decimal or a fraction such as 300/1, keeping its form. Other text is unchanged."""
    numerator, slash, denominator = text.partition(b"/")
    try:
        if not slash:
            return (
                b"%d" % round(function(float(numerator)))
                if as_integer
                else b"%.12g" % function(float(numerator))
            )
        result = function(float(numerator) / int(denominator)) * int(denominator)
        precision = 1 if abs(result - round(result)) < 1e-6 else 1000
        return b"%d/%d" % (round(result * precision), int(denominator) * precision)
    except (ValueError, ArithmeticError):
        return text


def calculate(xml: bytes, names: str, function: Callable[[float], float], as_integer: bool = False) -> bytes:
    return edit(xml, names, lambda text: apply_to_number(text, function, as_integer))


def multiply(xml: bytes, names: str, factor: float, as_integer: bool = False) -> bytes:
    return calculate(xml, names, lambda value: value * factor, as_integer)


def swap(xml: bytes, *pairs: tuple[str, str]) -> bytes:
    """Exchange the names in each pair."""
    replacements = {one.encode(): other.encode() for pair in pairs for one, other in (pair, pair[::-1])}
    return re.sub(
        rb"(?<=[\s</])(?:%s)\b" % b"|".join(replacements), lambda match: replacements[match[0]], xml
    )


def find_element_spans(xml: bytes, names: str) -> Iterator[tuple[int, int]]:
    """Yield the start and end offsets of the outermost elements that match `names`. Skip unclosed elements."""
    start, depth, outer = 0, 0, b""
    for tag in re.finditer(rf"<(/?)({names})(?:\s[^<>]*|/)?>".encode(), xml):
        if depth == 0 and not tag[1]:
            start, outer = tag.start(), tag[2]
        elif depth == 0 or tag[2] != outer:
            continue
        depth += -1 if tag[1] else not tag[0].endswith(b"/>")
        if depth == 0:
            yield start, tag.end()


def edit_elements(xml: bytes, names: str, editor: Editor) -> bytes:
    parts, position = [], 0
    for start, end in find_element_spans(xml, names):
        parts += [xml[position:start], editor(xml[start:end])]
        position = end
    return b"".join([*parts, xml[position:]])


def remove(xml: bytes, names: str) -> bytes:
    """Remove the attributes and elements that match `names`."""
    attribute = rf"""\s(?:{names})\s*=\s*(?:"[^"]*"|'[^']*')""".encode()
    return re.sub(attribute, b"", edit_elements(xml, names, lambda _: b""))


def has_name(xml: bytes, names: str) -> bool:
    return re.search(rf"[\s<](?:{names})[\s=/>]".encode(), xml) is not None
