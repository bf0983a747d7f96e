"""The video codecs that can be written, and their encoder options for a `--quality`."""

from collections.abc import Mapping
from typing import NamedTuple

DEFAULT_QUALITY = 80


class Encoder(NamedTuple):
    name: str
    """FFmpeg's name for the encoder."""
    quantisers: tuple[int, int, int] | None = None
    """Its CRF or quantiser at quality 1, `DEFAULT_QUALITY` and 100. None if it has no such setting."""
    options: Mapping[str, str] = {}
    quantiser_keys: tuple[str, ...] = ("crf",)

    def build_options(self, quality: int | None) -> dict[str, str]:
        if not self.quantisers:
            return dict(self.options)
        worst, default, best = self.quantisers
        excess = (quality or DEFAULT_QUALITY) - DEFAULT_QUALITY
        slope = (
            (best - default) / (100 - DEFAULT_QUALITY)
            if excess > 0
            else (default - worst) / (DEFAULT_QUALITY - 1)
        )
        return {**self.options, **dict.fromkeys(self.quantiser_keys, str(round(default + slope * excess)))}


_FIXED_QUANTISER = ("qmin", "qmax")
ENCODERS = {
    "h264": Encoder("libx264", (51, 18, 1), {"preset": "fast"}),
    "hevc": Encoder("libx265", (51, 20, 1), {"preset": "fast", "x265-params": "log-level=none"}),
    "av1": Encoder("libsvtav1", (63, 24, 1), {"preset": "9"}),
    "vp9": Encoder("libvpx-vp9", (63, 24, 1), {"cpu-used": "4", "row-mt": "1"}),
    # In VP8 the bit rate is a cap on the CRF. Alternate reference frames do not work with alpha.
    "vp8": Encoder("libvpx", (63, 10, 4), {"cpu-used": "4", "b": "1G", "auto-alt-ref": "0"}),
    "mpeg4": Encoder("mpeg4", (31, 3, 1), quantiser_keys=_FIXED_QUANTISER),
    "mpeg2video": Encoder("mpeg2video", (31, 3, 1), quantiser_keys=_FIXED_QUANTISER),
    "mjpeg": Encoder("mjpeg", (31, 3, 1), quantiser_keys=_FIXED_QUANTISER),
    "prores": Encoder("prores_ks"),
    "dnxhd": Encoder("dnxhd"),
    **{name: Encoder(name) for name in ("ffv1", "huffyuv", "ffvhuff", "utvideo", "png", "qtrle", "rawvideo")},
}
"""By FFmpeg's name for the codec, which is also the value of `--video-codec`."""
