"""YUV4MPEG2: raw video as a line of parameters and then frames, each a header line and its planes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Self

import numpy as np

from sparseup.errors import InputError
from sparseup.io.stream_reader import StreamReader

SIGNATURE = b"YUV4MPEG2 "
_NEWLINE = re.compile(rb"\n")
_MAX_LINE_BYTES = 4096
_SAMPLING = re.compile(r"(mono|420|422|411|444)(?:(jpeg|mpeg2|paldv|alpha)|p?(9|10|12|14|16))?")
_SUBSAMPLING = {"mono": (1, 1), "444": (1, 1), "422": (1, 2), "420": (2, 2), "411": (1, 4)}


@dataclass(frozen=True)
class Header:
    parameters: tuple[str, ...]
    """The raw parameters, such as "W640", so that unknown ones are preserved."""
    height: int
    width: int
    planes: int
    """1 for grey, 3 for colour, 4 with alpha."""
    bits: int
    subsampling: tuple[int, int]
    """Luma rows and columns per chroma sample."""
    cosited: tuple[bool, bool]
    """Vertically and horizontally: whether chroma is sited on the first luma sample, not centred."""

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.uint8 if self.bits == 8 else "<u2")

    @property
    def full_range(self) -> bool:
        return "XCOLORRANGE=FULL" in self.parameters

    @property
    def shapes(self) -> list[tuple[int, int]]:
        luma, chroma = (
            (self.height, self.width),
            (-(-self.height // self.subsampling[0]), -(-self.width // self.subsampling[1])),
        )
        return [luma, chroma, chroma, luma][: self.planes]

    @property
    def frame_bytes(self) -> int:
        return sum(height * width for height, width in self.shapes) * self.dtype.itemsize

    def resize(self, height: int, width: int, stretch: Fraction = Fraction(1)) -> Self:
        """Return the header for a new frame size, with the pixel aspect ratio multiplied by `stretch`."""

        def resize_parameter(parameter: str) -> str:
            if match := re.fullmatch(r"A([1-9]\d*):([1-9]\d*)", parameter):
                aspect = Fraction(int(match[1]), int(match[2])) * stretch
                return (
                    parameter
                    if stretch == 1
                    else "A{}:{}".format(*aspect.limit_denominator(65535).as_integer_ratio())
                )
            return {"W": f"W{width}", "H": f"H{height}"}.get(parameter[0], parameter)

        return replace(
            self, parameters=tuple(map(resize_parameter, self.parameters)), height=height, width=width
        )

    def to_bytes(self) -> bytes:
        return SIGNATURE + " ".join(self.parameters).encode("latin-1") + b"\n"


def read_header(reader: StreamReader, max_pixels: int) -> Header:
    line = _read_line(reader)
    if not line or not line.startswith(SIGNATURE):
        raise InputError(f"{reader.name}: has no YUV4MPEG2 header.")
    parameters = tuple(parameter.decode("latin-1") for parameter in line.split()[1:])
    values = {parameter[0]: parameter[1:] for parameter in parameters}
    if not all(re.fullmatch(r"0*[1-9][0-9]{0,8}", values.get(side, "")) for side in "WH"):
        raise InputError(f"{reader.name}: declares no width and height in its YUV4MPEG2 header.")
    height, width = int(values["H"]), int(values["W"])
    if height * width > max_pixels:
        raise InputError(
            f"{reader.name}: has {height * width:,} pixels a frame, and the limit is {max_pixels:,}. See --max-pixels."
        )
    if values.get("I", "p") not in ("p", "?"):
        raise InputError(
            f"{reader.name}: is interlaced, and upscaling would mix its fields. "
            "Deinterlace it first, as with ffmpeg's -vf bwdif."
        )
    legacy_sampling = next(
        (parameter[7:].lower() for parameter in parameters if parameter.startswith("XYSCSS=")), "420jpeg"
    )
    if not (match := _SAMPLING.fullmatch(sampling := values.get("C", legacy_sampling))):
        raise InputError(f"{reader.name}: has an unknown colour sampling, {sampling!r:.40}.")
    chroma_format, variant, bits = match.groups()
    # High-bit-depth 4:2:0 cannot declare its siting. It comes from H.264, HEVC or AV1, which use MPEG-2's.
    centred = chroma_format == "420" and variant in ("jpeg", None) and not bits
    planes = 1 if chroma_format == "mono" else 4 if variant == "alpha" else 3
    return Header(
        parameters,
        height,
        width,
        planes,
        int(bits or 8),
        _SUBSAMPLING[chroma_format],
        (variant == "paldv", not centred),
    )


def read_frames(reader: StreamReader, header: Header) -> Iterator[tuple[bytes, list[np.ndarray]]]:
    """Yield each frame's header line, and its planes as (height, width, 1)."""
    frame_count = 0
    while reader.wait_for_bytes(1):
        frame_count += 1
        line = _read_line(reader)
        if line and line.startswith(SIGNATURE):  # Two streams were concatenated.
            if line.split() != header.to_bytes().split():
                raise InputError(f"{reader.name}: changes its size or format at frame {frame_count}.")
            frame_count -= 1
            continue
        if not line or not line.startswith(b"FRAME") or not reader.wait_for_bytes(header.frame_bytes):
            raise InputError(f"{reader.name}: is corrupt or truncated at frame {frame_count}.")
        yield line, split_planes(np.frombuffer(reader.read(header.frame_bytes), header.dtype), header)


def split_planes(samples: np.ndarray, header: Header) -> list[np.ndarray]:
    """Return a (height, width, 1) view of `samples` for each plane."""
    ends = np.cumsum([height * width for height, width in header.shapes])
    return [
        plane.reshape(*shape, 1)
        for plane, shape in zip(np.split(samples, ends[:-1]), header.shapes, strict=True)
    ]


def _read_line(reader: StreamReader) -> bytes | None:
    end = reader.find(_NEWLINE, 0, 1, _MAX_LINE_BYTES)
    return None if end is None else bytes(reader.read(end + 1))
