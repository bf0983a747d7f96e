"""Other upscalers, each as a function from RGB bytes to its result, and as a complete command:

python -m tests.benchmarks.rivals openvino|opencv in.png out.png
"""

import os
import sys

import numpy as np

os.environ.update(ORT_DISABLE_TELEMETRY="1", OPENVINO_TELEMETRY_OPTOUT="1")
RIVALS = {"fast": "ECBSR_M4C16", "default": "ECBSR_M4C32", "best": "ETDS_M7C48"}


def _get_network_path(name):
    return os.path.join(os.environ["SPARSEUP_DATA"], "peers", name)


def to_planar(pixels):
    return np.multiply(pixels.transpose(2, 0, 1)[None], 1 / 255, dtype=np.float32, order="C")


def prepare_openvino(network, pixels, threads, scale=2):
    """Only the network is timed: it takes and returns planar floats, at its default precision."""
    import openvino

    core, planes = openvino.Core(), to_planar(pixels)
    model = core.read_model(_get_network_path(f"{network}_x{scale}.onnx" if scale else f"{network}.onnx"))
    model.reshape(list(planes.shape))
    options = {"INFERENCE_NUM_THREADS": threads}
    if "ONEDNN_MAX_CPU_ISA" in os.environ:  # It would still choose the host's bf16, and then fail.
        options["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return lambda: request.infer(planes, share_inputs=True, share_outputs=True)[0]


def prepare_onnxruntime(network, pixels, threads):
    import onnxruntime

    options, planes = onnxruntime.SessionOptions(), to_planar(pixels)
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(_get_network_path(f"{network}_x2.onnx"), options)
    return lambda: session.run(None, {"x": planes})[0]


def prepare_opencv(pixels, threads):
    import cv2

    cv2.setNumThreads(threads)
    model = cv2.dnn_superres.DnnSuperResImpl_create()
    model.readModel(_get_network_path("ESPCN_x2.pb"))
    model.setModel("espcn", 2)
    return lambda: model.upsample(pixels)


def prepare_pillow(pixels, kernel="LANCZOS"):
    from PIL import Image

    size = (2 * pixels.shape[1], 2 * pixels.shape[0])
    return lambda: np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling[kernel]))


def prepare_libvips(pixels):
    import pyvips

    pyvips.cache_set_max(0)
    return lambda: pyvips.Image.new_from_array(pixels).resize(2, kernel="lanczos3").numpy()


def _run_command(rival, source, target):
    import cv2

    pixels = cv2.imread(source)
    if rival == "opencv":
        cv2.imwrite(target, prepare_opencv(pixels, os.cpu_count())())
    else:
        planes = prepare_openvino(RIVALS["default"], pixels[..., ::-1], os.cpu_count())()[0]
        result = cv2.merge([cv2.convertScaleAbs(cv2.max(plane, 0), alpha=255) for plane in planes[::-1]])
        # The fastest way here to a PNG of the size of ours.
        png_options = (
            cv2.IMWRITE_PNG_STRATEGY,
            cv2.IMWRITE_PNG_STRATEGY_RLE,
            cv2.IMWRITE_PNG_FILTER,
            cv2.IMWRITE_PNG_FILTER_PAETH,
        )
        cv2.imwrite(target, result, png_options)


if __name__ == "__main__":
    _run_command(*sys.argv[1:])
