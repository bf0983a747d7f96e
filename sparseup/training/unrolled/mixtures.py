"""The default mixtures of `--degrade` specs."""

DOWNSCALES = (
    "kernel=cubic,share=80",
    "kernel=aliased,share=7",
    "kernel=box+hamming+lanczos,share=10",
    "kernel=bilinear+nearest,share=1",
    "kernel=cubic+box,noise=0.5..3,share=2",
)
"""For one set of weights. A coder that has seen only one kernel is worse than Lanczos on the others."""

_KERNELS = "kernel=cubic+cubic+cubic+cubic+lanczos+box+bilinear+aliased"
_LENSES = "lens=gaussian+gaussian+gaussian+tailed+tailed+oval+disc"
_SOFT = f"{_LENSES},soft=0.2..1.05"
_GRAIN = "grain=0.3..1@50%,colour=0..1@55%,midtones=0.2"
_CAMERA = "grain=0.3..1@50%,colour=0..0.4@70%,sharpen=0.3..1.2@15%,radius=0.7..2"
_FILM = "grain=0.7..1.7,colour=0..0.9,midtones=0.6,grey=0.2"
_FILE = "subsample=0.8,hidden=0.45"
_OVERLAYS = "caption=0.11,border=0.1,logo=0.04"
_RESIZER = "resizer=cubic+cubic+lanczos+bilinear+aliased"
_VIDEO = (
    "codec=h264+h264+h264+h264+h264+h264+h264+hevc+mpeg4+mpeg2,grey=0.4,caption=0.2,border=0.12,logo=0.08"
)

_CLEAN = (
    "kernel=cubic,share=62",
    "kernel=aliased+aliased+aliased+box+box+box+hamming+hamming+lanczos+bilinear+nearest,bitmap=0.12,share=10",
    "kernel=cubic+cubic+box+lanczos,bitmap=0.6,caption=0.3,border=0.2,logo=0.2,share=5",
    "kernel=cubic+cubic+cubic+box+lanczos,content=stars+stars+spots+spots+cells+cells+cells+texture+texture+texture"
    "+faint+faint+halftone+halftone+bokeh+cel,share=17",
    f"content=stars+spots+cells+texture+texture+halftone+halftone+faint,jpeg=65..96,{_FILE},share=3",
    "content=bokeh,jpeg=80..96@15%,share=14",
)
_DEGRADED = (
    f"{_SOFT},noise=0.3..1.5@25%,caption=0.2,border=0.2,logo=0.06,share=34",
    # Grain that is too faint to diagnose, and that deblurring would amplify.
    f"{_LENSES},soft=0.45..1.3,noise=0.5..2.5,grain=0.3..0.9@75%,colour=0..0.3,sharpen=0.3..0.8@30%,radius=0.7..2,share=3.5",
    f"{_KERNELS},{_SOFT}@45%,noise=2..18,{_GRAIN},{_OVERLAYS},share=10",
    f"{_KERNELS},{_SOFT}@55%,noise=2..18,grain=0.3..1@65%,colour=0..0.02,jpeg=75..96@25%,{_FILE},{_OVERLAYS},share=6",
    f"{_KERNELS},jpeg=25..96,{_FILE},resave=70..96@20%,{_OVERLAYS},share=10",
    f"jpeg=40..90,{_FILE},resave=70..96@20%,share=11",
    f"kernel=cubic+cubic+lanczos,jpeg=80..97,{_FILE},share=4",
    f"{_KERNELS},{_SOFT}@20%,webp=35..92,hidden=0.3,{_OVERLAYS},share=3.5",
    f"{_KERNELS},{_SOFT}@25%,sharpen=0.4..1.8,radius=0.6..1.8,noise=1..4@25%,jpeg=60..96@70%,{_FILE},share=6",
    f"{_KERNELS},{_SOFT}@85%,noise=1..8@65%,{_CAMERA},jpeg=45..96,{_FILE},{_OVERLAYS},share=16",
    f"{_KERNELS},{_SOFT}@50%,noise=4..18,grain=0.3..0.8@40%,colour=0..0.3,jpeg=45..90,{_FILE},{_OVERLAYS},share=5",
    f"{_SOFT}@40%,noise=14..36,grain=0.3..0.7@25%,colour=0.3..1@50%,share=3",
    f"{_SOFT},noise=1.5..6,grain=0.3..0.7@50%,colour=0..0.2,sharpen=0.4..1.5@50%,jpeg=85..98@60%,{_FILE},share=3",
    f"{_SOFT}@50%,poisson=100..3000,jpeg=70..96@50%,{_FILE},share=2",
    f"{_KERNELS},{_SOFT}@60%,noise=5..30@70%,{_GRAIN},jpeg=12..90@75%,{_FILE},resave=50..95@20%,share=3",
    f"{_KERNELS},noise=1..12@35%,{_GRAIN},jpeg=25..95,resize=0.6..2.2,{_RESIZER},resave=55..96@70%,{_OVERLAYS},share=7",
    f"kernel=cubic+cubic+lanczos+box,resize=1.2..3,{_RESIZER},resave=75..96@25%,{_OVERLAYS},share=3",
    f"kernel=cubic+cubic+lanczos+box,resize=2,{_RESIZER},share=2",
    f"{_LENSES},soft=0.4..1.6@85%,noise=2.5..16,{_FILM},sharpen=0.3..1@15%,jpeg=45..95@55%,{_FILE},border=0.15,share=9",
    f"{_SOFT},content=cel,jpeg=40..95@70%,{_FILE},resize=0.7..1.8@30%,{_OVERLAYS},share=4",
    f"{_SOFT}@75%,art=1,noise=1..4@15%,jpeg=40..95@80%,{_FILE},resize=0.7..1.8@25%,resave=65..95@20%,{_OVERLAYS},share=14",
)
VIDEO = (
    f"{_KERNELS},{_SOFT}@75%,noise=1..7@35%,{_GRAIN},video=18..38,{_VIDEO},resave=70..95@12%,share=8",
    f"{_SOFT}@90%,art=1,video=19..37,{_VIDEO},resize=0.7..1.7@15%,resave=65..95@20%,share=18",
    f"{_SOFT}@90%,content=cel,noise=1..3@15%,video=19..37,{_VIDEO},resave=65..95@20%,share=6",
)
"""These need PyAV."""
_OVERRULED = (
    f"{_LENSES},soft=0.5..1.5,subject=1,noise=0.5..2@20%,grain=0.5..1.5,jpeg=70..96@25%,{_FILE},share=4.5",
    f"resize=2..4,{_RESIZER},subject=1,soft=0.3..2@50%,noise=1..4@30%,jpeg=70..96@30%,share=1.5",
    f"{_SOFT}@70%,noise=2..14,grain=0.3..1.5@85%,colour=0..0.5@80%,keep-noise=1,art=0.25,share=3.5",
)
"""The coder is given a diagnosis that is not the estimator's, so the estimator does not train on these."""
REAL = (*_CLEAN, *_DEGRADED, *_OVERRULED)
"""For a blend and its estimator: the degradations of users' images."""

_WEB = f"{_KERNELS},sharpen=0.3..1.5@25%,radius=0.6..1.8,{_GRAIN},{_FILE},caption=0.06,border=0.03,logo=0.02"
HEAVY = (
    "kernel=cubic+cubic+cubic+lanczos+box+aliased,bitmap=0.04,caption=0.05,share=17",
    "content=stars+texture+faint+halftone+bokeh+bokeh+cel,jpeg=50..95@50%,share=2",
    f"{_WEB},{_SOFT}@60%,noise=1..12@55%,jpeg=25..90,resize=0.6..1.9,{_RESIZER},resave=35..92,share=26",
    f"{_WEB},{_SOFT}@40%,noise=2..14@35%,jpeg=15..90,resave=50..92@50%,share=17",
    f"{_KERNELS},{_SOFT},noise=0.5..6@65%,{_CAMERA},jpeg=55..97@55%,{_FILE},share=16",
    f"{_LENSES},soft=0.7..1.6,noise=0.5..4@70%,{_CAMERA},jpeg=55..97@50%,{_FILE},share=4",
    f"{_KERNELS},{_SOFT}@55%,webp=15..85,hidden=0.7,resize=1..1.7@35%,share=4",
    f"{_KERNELS},{_SOFT}@65%,noise=4..24,{_GRAIN},sharpen=0.4..1.5@15%,jpeg=40..92@60%,{_FILE},share=7",
    f"{_LENSES},soft=0.4..1.6@85%,noise=2.5..16,{_FILM},jpeg=45..95@60%,{_FILE},share=5",
    f"{_WEB},{_SOFT}@70%,art=1,noise=1..8@30%,jpeg=25..92,resize=0.6..1.8@50%,{_RESIZER},resave=45..92@60%,share=7",
    _OVERRULED[0].replace("share=4.5", "share=1.5"),
    _OVERRULED[2].replace("share=3.5", "share=2"),
)
"""For a perceptual model: stronger, and mostly compressed twice."""


def get_compression_mixture(strength: int) -> tuple[str, ...]:
    """Return JPEG and WebP at a quality of about 100 - `strength`."""
    low, high = (max(100 - strength * factor, 5) for factor in (1.25, 0.7))
    kernels = "kernel=cubic+cubic+lanczos+box"
    return f"{kernels},jpeg={low:g}..{high:g},share=3", f"{kernels},webp={low:g}..{high:g}"
