"""Scores on the benchmark sets: python -m tests.benchmarks.quality [clean] [degraded] [chart]

SPARSEUP_MODELS, a list with commas, replaces the shipped models.
"""

import json
import os
import re
from pathlib import Path
from statistics import fmean

import sparseup
from sparseup.methods.bundle import SHIPPED
from tests.benchmarks.rivals import RIVALS
from tests.benchmarks.workload import get_data_directory, run_parts

DOCS = Path(__file__).parents[2] / "docs"
SETS = ("set5", "set14", "b100", "urban20")
DEGRADATIONS = ("kernel=box", "kernel=hamming", "kernel=aliased", "jpeg=92", "jpeg=70", "jpeg=40", "webp=75")


def get_selected_models(default):
    return os.environ["SPARSEUP_MODELS"].split(",") if "SPARSEUP_MODELS" in os.environ else list(default)


def benchmark_clean(scratch):
    """PSNR on set5, set14, b100 and urban20, and their mean"""
    reports = [
        sparseup.evaluate(
            get_data_directory() / "images/test" / name, get_selected_models(SHIPPED), [2, 3, 4]
        )
        for name in SETS
    ]
    path = scratch / "psnr.json"
    means = json.loads(path.read_text()) if path.exists() else {}
    for scores in zip(*(report.summary for report in reports), strict=True):
        mean, (first, *_) = fmean(score.psnr for score in scores), scores
        print(f"| x{first.scale} | {first.model} |", *(f"{s.psnr:.2f} |" for s in scores), f"{mean:.3f} |")
        if first.scale == 2:
            means[first.model] = mean
    path.write_text(json.dumps(means))


def benchmark_degraded(scratch):
    """decibels over Lanczos on b100 and urban20 together, at x2 / x3 / x4"""
    models, directories = (
        get_selected_models(RIVALS),
        [get_data_directory() / "images/test" / name for name in SETS[2:]],
    )
    for spec in DEGRADATIONS:
        report = sparseup.evaluate(directories, ["lanczos", *models], [2, 3, 4], degrade=[spec])
        psnr = {(score.model, score.scale): score.psnr for score in report.summary}
        cells = (" / ".join(f"{psnr[m, s] - psnr['lanczos', s]:+.2f}" for s in (2, 3, 4)) for m in models)
        print(f"| `{spec}` |", *(f"{cell} |" for cell in cells), flush=True)


def benchmark_chart(scratch):
    """docs/quality-and-time.png, from the last runs of `clean` and of the peers' `arrays` and `others`"""
    import matplotlib.figure

    seconds, psnr = (json.loads((scratch / name).read_text()) for name in ("seconds.json", "psnr.json"))
    first_table = (get_data_directory() / "peers/README.md").read_text().split("| x3 |")[0]
    published = {
        name: float(mean) for name, mean in re.findall(r"\| (\w+) \|.*\*\*([\d.]+)\*\*", first_table)
    }
    figure = matplotlib.figure.Figure((7.5, 4.2), dpi=100, layout="constrained")
    axes = figure.subplots()
    for name, time in seconds.items():
        ours = name in SHIPPED
        if not name.startswith(("libvips", "ONNX")):  # One has no score, and the other repeats a network.
            point = time, psnr[name] if ours else published[name.split()[-1]]
            axes.plot(*point, "o" if ours else "s", color="#c2410c" if ours else "#475569")
            label = f"OpenVINO {name}" if name in RIVALS.values() else name
            shift = (0, 6) if ours or name.startswith("ETDS") else (0, -12)
            axes.annotate(label, point, shift, textcoords="offset points", ha="center", size=8)
    axes.set(xscale="log", xlabel="Seconds for 1920x1080 at x2, two threads", ylabel="Mean PSNR at x2 (dB)")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.margins(0.13)
    axes.grid(alpha=0.25, which="both")
    figure.savefig(DOCS / "quality-and-time.png")


if __name__ == "__main__":
    run_parts([benchmark_clean, benchmark_degraded, benchmark_chart])
