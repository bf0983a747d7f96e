"""Training: python -m tests.benchmarks.training [step] [blurred] [screens] [conv]. `step` needs PyTorch."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

import sparseup
from sparseup.data import dataset
from sparseup.data.degrade import Degradation
from sparseup.runtime.thread_pool import ThreadPool
from sparseup.training.options import TrainingOptions
from sparseup.training.samples import Sampler
from sparseup.training.trainer import TrainingContext
from sparseup.training.unrolled.trainer import PATCH_SIZE, SetTrainer
from tests.benchmarks.workload import (
    get_data_directory,
    make_patchwork,
    run_parts,
    save_png,
    time_interleaved,
)


def _build_pytorch_step(channels, depth, batch, precision):
    """The same network on ready-made tensors, with Adam: less work than ours, which makes its data and runs SOAP."""
    import torch
    from torch.nn import Conv2d

    encoder, decoder = Conv2d(3, channels, 3), Conv2d(channels, 12, 3, padding=1)
    steps = [Conv2d(channels, channels, 3, padding=1) for _ in range(depth)]
    layers = torch.nn.ModuleList([encoder, decoder, *steps]).to(memory_format=torch.channels_last)
    optimiser = torch.optim.Adam(layers.parameters(), fused=True)
    low_res = torch.rand(batch, 3, PATCH_SIZE + 2, PATCH_SIZE + 2).to(memory_format=torch.channels_last)
    high_res = torch.rand(batch, 12, PATCH_SIZE, PATCH_SIZE).to(memory_format=torch.channels_last)

    def run():
        with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16"):
            drive = encoder(low_res)
            codes = drive.relu()
            for layer in steps:
                codes = layer(codes).add_(codes).add_(drive).relu_()
            loss = (decoder(codes).float() - high_res).square().mean((1, 2, 3)).log().sum()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return run


def benchmark_step(scratch):
    """one step of the default network on six patches at x2, beside PyTorch"""
    import torch

    sampler = Sampler([dataset.Original("", make_patchwork(768, 768))], [Degradation()])
    for threads in (1, 2):
        torch.set_num_threads(threads)
        single, half = (
            time_interleaved(_build_pytorch_step(16, 18, 6, precision), rounds=n)[0]
            for precision, n in (("float32", 10), ("bf16", 1))
        )
        with ThreadPool(threads) as pool, threadpool_limits(1, "blas"):
            trainer = SetTrainer(
                TrainingContext(TrainingOptions(channels=16, depth=18), None, [2], sampler, sampler, pool)
            )
            trainer.step(0, 0)
            start = time.perf_counter()
            for index in range(1, 81):
                trainer.step(index, 0.1)
            ours = (time.perf_counter() - start) / 80
        print(
            f"  {threads} thread(s): {ours * 1e3:.1f} ms; float32 {single / ours:.2f}x, bf16 {half / ours:.1f}x"
        )


def _print_gain(model, directory, **options):
    before, after = sparseup.evaluate(directory, ["default", model], **options).summary
    print(f"  {before.psnr:.2f} dB becomes {after.psnr:.2f}: {after.psnr - before.psnr:+.2f}")


def benchmark_blurred(scratch):
    """thirty seconds on 16 pairs blurred with sigma 1.5, scored on set14 blurred the same way"""
    blur = Degradation.parse("blur=1.5")
    for index, source in enumerate(
        dataset.find_images([get_data_directory() / "images/train/photo"], None)[::14][:16]
    ):
        high_res = next(dataset.read_pages(source)).high_res
        save_png(scratch / f"sharp/{index}.png", high_res)
        save_png(scratch / f"blurred/{index}.png", blur.apply(high_res, 2, np.random.default_rng(0))[0])
    model = sparseup.train(scratch / "sharp", low_res=scratch / "blurred", minutes=0.5).model
    _print_gain(model, get_data_directory() / "images/test/set14", degrade=["blur=1.5"])


def benchmark_screens(scratch):
    """two minutes on screenshots, scored on others"""
    _print_gain(
        sparseup.train(get_data_directory() / "images/train/screen", minutes=2).model,
        get_data_directory() / "images/test/screens",
    )


def benchmark_conv(scratch):
    """the held-out gain of `conv` at x2 as its budget doubles"""
    for channels, steps in ((8, 2000), (32, 2000), (32, 4000), (32, 8000)):
        outcome = sparseup.train(
            get_data_directory() / "images/train", method="conv", scales=[2], channels=channels, steps=steps
        )
        gain, seconds = outcome.gain_over("lanczos"), outcome.status.seconds
        print(
            f"  {channels} channels, {steps} steps, {seconds:.0f} s: {gain:+.3f} dB over Lanczos", flush=True
        )


if __name__ == "__main__":
    run_parts([benchmark_step, benchmark_blurred, benchmark_screens, benchmark_conv])
