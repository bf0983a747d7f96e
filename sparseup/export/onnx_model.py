"""The ONNX model of the pipeline for opaque RGB images, at one scale and with one restoration plan."""

import math
from dataclasses import replace

import numpy as np
import onnx

from sparseup import __version__, pipeline
from sparseup.api.reference import resolve_reference
from sparseup.errors import OptionError
from sparseup.export import layers, resampling
from sparseup.export.graph import Graph, Tensor
from sparseup.image.types import Layout, Page
from sparseup.methods.conv import ConvModel
from sparseup.methods.model import Model
from sparseup.methods.unrolled import UnrolledModel
from sparseup.pipeline.model_pass import select_model_passes
from sparseup.restoration.diagnosis import CLEAN
from sparseup.restoration.frame_planner import FramePlanner
from sparseup.restoration.plan import RestorationPlan
from sparseup.settings import Settings


def build_onnx_model(settings: Settings) -> onnx.ModelProto:
    """Build the model for the integer `settings.scale`. Without `like`, the restoration options apply to `CLEAN`."""
    model, scale = pipeline.load_configured_model(settings), int(settings.scale or 2)
    if not isinstance(model, UnrolledModel | ConvModel):
        raise OptionError(f"Only unrolled and conv models can be exported, and the method is {model.method}.")
    passes = select_model_passes(model, scale, is_alpha=False)
    total_scale = math.prod(pass_scale for _, pass_scale in passes)
    if total_scale % scale:
        raise OptionError(
            f"--scale {scale} is not a product of the model's scales. Export -s {total_scale}, and resize its result."
        )
    settings = resolve_reference(settings, model)
    planner = FramePlanner(model, replace(settings, diagnosis=settings.diagnosis or CLEAN))
    page = Page(
        1, 1, Layout.from_channel_count(3, np.uint8)
    )  # With a given diagnosis, any frame has this plan.
    frame_plan = planner.plan_frame(np.zeros((1, 1, 3), np.uint8), page, (scale, scale))

    graph, plan = Graph(), frame_plan.colour
    pixels = graph.input
    for pass_model, pass_scale in passes:
        pixels, plan = _apply_pass(pixels, pass_model, pass_scale, plan), plan.to_later_pass()
    if total_scale > scale:
        pixels = resampling.downscale(pixels, total_scale // scale).clip(0, 1)
    result = graph.to_model(pixels, f"sparseup_x{scale}")
    result.producer_name, result.producer_version = "sparseup", __version__
    diagnosis = {"diagnosis": str(frame_plan.diagnosis)} if model.restores else {}
    onnx.helper.set_model_props(result, {"method": model.method, "scale": str(scale), **diagnosis})
    return result


def _apply_pass(source: Tensor, model: Model, scale: int, plan: RestorationPlan) -> Tensor:
    """The stages of one pass of `UpscaleJob`. Each result is clipped, as its 8-bit pixels are."""
    pixels = (
        layers.denoise_chroma(source, plan.chroma_threshold).clip(0, 1) if plan.chroma_threshold else source
    )
    if isinstance(model, ConvModel):
        return layers.apply_luma_network(pixels, model.weights[scale].to_network(), scale).clip(0, 1)
    assert isinstance(model, UnrolledModel)
    network = replace(
        model.build_network(model.get_weights(plan.conditioning, scale), scale),
        flat_threshold=plan.flat_threshold,
        clamp_plateaus=plan.clamp_plateaus,
    )
    pixels = layers.apply_unrolled_network(pixels, network, scale).clip(0, 1)
    if plan.grain_fraction:
        pixels = layers.add_grain(source, pixels, scale, plan.grain_fraction, plan.grain_blur).clip(0, 1)
    return pixels
