"""Video compression artifacts for training, from PyAV's encoders."""

from fractions import Fraction

import numpy as np

from sparseup.errors import OptionError

ENCODERS = {"h264": "libx264", "hevc": "libx265", "mpeg4": "mpeg4", "mpeg2": "mpeg2video"}
_MIN_SIDE = 64
"""Of the encoded frame: one coding tree unit of HEVC."""


def estimate_compression(quantiser: float) -> float:
    """Return the `Diagnosis.compression` of a frame that was encoded at this H.264 quantisation parameter."""
    return float(np.interp(quantiser, (10, 20, 27, 39, 51), (0, 8, 30, 75, 96)))


def compress_frame(pixels: np.ndarray, codec: str, quantiser: float, rng: np.random.Generator) -> np.ndarray:
    """Encode and decode uint8 pixels as a 4:2:0 frame: a key frame, or a predicted frame of a pan.

    `quantiser` is H.264's quantisation parameter. MPEG-2 and MPEG-4 get the same quantisation step.
    """
    try:
        import av
    except ImportError:
        raise OptionError('--degrade video= needs PyAV: pip install "sparseup[video]"') from None

    height, width, channel_count = pixels.shape
    top, left = rng.integers(16, size=2).tolist()
    bottom, right = (max(_MIN_SIDE - end, -end % 16) for end in (top + height, left + width))
    padded = np.pad(pixels.repeat(3 // channel_count, 2), ((top, bottom), (left, right), (0, 0)), "symmetric")
    frames = [padded]
    if rng.random() < 0.6:
        # The mean of two neighbouring shifts is a motion of half a pixel.
        shifted = np.roll(padded, rng.integers(-3, 4, 2), (0, 1))
        frames.insert(0, shifted // 2 + np.roll(shifted, 1, int(rng.integers(2))) // 2)

    encoder = av.CodecContext.create(ENCODERS[codec], "w")
    assert isinstance(encoder, av.VideoCodecContext)
    encoder.height, encoder.width = padded.shape[:2]
    encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuv420p", Fraction(1, 25), 1
    qp, qscale = str(round(quantiser)), str(int(np.clip(round(0.3125 * 2 ** (quantiser / 6)), 1, 31)))
    options = {
        "h264": {"qp": qp, "preset": "veryfast", "x264-params": "bframes=0:ipratio=1.1"},
        "hevc": {
            "preset": "ultrafast",
            "x265-params": f"qp={qp}:bframes=0:pools=none:frame-threads=1:log-level=none",
        },
    }.get(codec, {"qmin": qscale, "qmax": qscale})
    encoder.options = {**options}
    packets = []
    for index, frame_pixels in enumerate(frames):
        frame = av.VideoFrame.from_ndarray(frame_pixels, "rgb24")
        frame.pts = index
        packets += encoder.encode(frame)
    decoder = av.CodecContext.create("mpeg2video" if codec == "mpeg2" else codec, "r")
    assert isinstance(decoder, av.VideoCodecContext)
    decoder.thread_count = 1
    decoded = [
        frame for packet in [*packets, *encoder.encode(None), None] for frame in decoder.decode(packet)
    ]
    interpolation = "BICUBIC" if rng.random() < 0.7 else "POINT"
    # swscale interpolates chroma only on its way to a 4:4:4 format.
    frame = decoded[-1].reformat(format="yuv444p", interpolation=interpolation)
    rgb = frame.to_ndarray(format="rgb24")[top : top + height, left : left + width]
    return np.ascontiguousarray(rgb if channel_count == 3 else rgb[..., 1:2])
