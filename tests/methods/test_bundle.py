import contextlib
import io
import json
import pickle
import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import sparseup
from sparseup import BundleError, load_model
from sparseup.methods import bundle
from tests.samples import load_photograph

ONE_MODEL_PER_METHOD = ["default", "patch", "conv"]


def write_modified_bundle(tmp_path, name, modify):
    header, arrays = bundle.read_archive(bundle.get_bundle_path(name))
    modify(header, arrays)
    np.savez(tmp_path / "changed.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return tmp_path / "changed.npz"


@pytest.mark.parametrize("name", ONE_MODEL_PER_METHOD)
def test_a_model_survives_saving_and_pickling(name, tmp_path):
    model, pixels = load_model(name), load_photograph(size=16)
    bundle.save_model(model, tmp_path / "copy")
    for copy in (load_model(tmp_path / "copy"), pickle.loads(pickle.dumps(model))):
        assert copy.recipe == model.recipe
        np.testing.assert_array_equal(
            sparseup.upscale(pixels, model=copy), sparseup.upscale(pixels, model=model)
        )


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    with pytest.raises(BundleError, match=r"format 4.*Upgrade"):
        load_model(write_modified_bundle(tmp_path, "conv", lambda header, _: header.update(sparseup=4)))


def test_a_missing_file_lists_the_shipped_names():
    with pytest.raises(BundleError, match="fast, default"):
        load_model("defualt")


@pytest.mark.parametrize(
    "content", [b"", b"\x89PNG\r\n\x1a\n", bundle.get_bundle_path("conv").read_bytes()[:-200]], ids=len
)
def test_an_empty_foreign_or_truncated_file_is_named(content, tmp_path):
    (tmp_path / "m.npz").write_bytes(content)
    with pytest.raises(BundleError, match=r"m\.npz: is not a sparseup model"):
        load_model(tmp_path / "m.npz")


@pytest.mark.parametrize("arrays", [{"weights": np.ones(3)}, {"header": np.array([print], object)}])
def test_another_programs_archive_and_pickles_are_refused(arrays, tmp_path):
    np.savez(tmp_path / "m.npz", **arrays)
    with pytest.raises(BundleError):
        load_model(tmp_path / "m.npz")


def test_a_header_that_declares_a_huge_array_is_refused(tmp_path):
    member = io.BytesIO()
    np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**13,)})
    with zipfile.ZipFile(tmp_path / "m.npz", "w") as archive:
        archive.writestr("header.npy", member.getvalue())
    with pytest.raises(BundleError, match="corrupt"):
        load_model(tmp_path / "m.npz")


@pytest.mark.parametrize("name", ONE_MODEL_PER_METHOD)
@pytest.mark.parametrize(
    "corrupt_array",
    [lambda a: a[..., 1:], lambda a: a[None], lambda a: a * np.nan, lambda a: a.astype(int), None],
)
def test_every_array_is_checked(name, corrupt_array):
    model = load_model(name)
    settings, arrays = model.to_bundle()
    for key, array in arrays.items():
        others = {other: value for other, value in arrays.items() if other != key}
        with pytest.raises(BundleError):
            model.from_bundle(settings, others | ({key: corrupt_array(array)} if corrupt_array else {}), {})


@pytest.mark.parametrize("name", ONE_MODEL_PER_METHOD)
@pytest.mark.parametrize("value", [None, "text", -1, 1e9, [], [[2]], [4, 2], {}])
def test_every_setting_is_checked(name, value):
    model = load_model(name)
    settings, arrays = model.to_bundle()
    for key in (key for key in settings if settings[key] != value):
        with pytest.raises(BundleError):
            model.from_bundle(settings | {key: value}, arrays, {})


@given(st.floats(0, 1, exclude_max=True))
def test_a_changed_byte_is_refused_or_changes_nothing(tmp_path_factory, relative_offset):
    content, path = (
        bytearray(bundle.get_bundle_path("conv").read_bytes()),
        tmp_path_factory.mktemp("flip") / "m.npz",
    )
    content[int(relative_offset * len(content))] ^= 0x55
    path.write_bytes(content)
    with contextlib.suppress(BundleError):
        np.testing.assert_equal(load_model(path).to_bundle(), load_model("conv").to_bundle())


@pytest.mark.parametrize("name", bundle.SHIPPED)
def test_saving_loses_nothing(name, tmp_path):
    bundle.save_model(load_model(name), tmp_path / "m.npz")
    np.testing.assert_equal(load_model(tmp_path / "m.npz").to_bundle(), load_model(name).to_bundle())


def test_the_shipped_bundles_are_small_and_carry_their_recipes():
    assert sum(bundle.get_bundle_path(name).stat().st_size for name in bundle.SHIPPED) < 14e6
    manual = bundle.get_bundle_path("default").with_name("README.md").read_text()
    for name in bundle.SHIPPED:
        model = load_model(name)
        assert model.scales == (2, 3, 4)
        assert model.runs[-1]["command"] in manual
