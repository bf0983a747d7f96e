"""The model, its inference options and the size limit that the settings specify."""

from sparseup.errors import OptionError, OutputError
from sparseup.methods.model import InferenceOptions, Model
from sparseup.methods.options import SolverOptions
from sparseup.restoration.plan import CLEAN_PLAN, RestorationPlan
from sparseup.settings import Settings


def build_inference_options(settings: Settings, plan: RestorationPlan = CLEAN_PLAN) -> InferenceOptions:
    return InferenceOptions(plan, **SolverOptions.extract_values(settings))


def load_configured_model(settings: Settings) -> Model:
    """Load `settings.model`. Raises OptionError if it does not support the other settings."""
    model = settings.model
    if not isinstance(model, Model):
        from sparseup.methods.bundle import load_model

        model = load_model(model)
    model.check_options(build_inference_options(settings))
    if settings.texture is not None and not model.texture_defaults:
        raise OptionError(
            "--texture is for perceptual models, such as -m enhance. This model has no texture."
        )
    is_supported = {"--deblur": model.restores, "--denoise": model.denoises, "--keep-grain": model.denoises}
    for flag in settings.explicit_options:
        if not is_supported.get(flag, True):
            raise OptionError(
                f"{flag} needs a model that restores, such as -m default. This one only upscales."
            )
    return model


def check_result_size(pixel_count: int, settings: Settings) -> None:
    if pixel_count > (limit := 16 * settings.max_pixels):
        raise OutputError(
            f"The result would have {pixel_count:,} pixels, and the limit is {limit:,}. See --max-pixels."
        )
