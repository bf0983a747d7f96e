"""The tile pipeline that all methods have in common: from a decoded frame and its plan to strips of the result."""

from sparseup.pipeline.configuration import check_result_size, load_configured_model
from sparseup.pipeline.upscale_job import MAX_STRIP_BYTES, create_job

__all__ = ["MAX_STRIP_BYTES", "check_result_size", "create_job", "load_configured_model"]
