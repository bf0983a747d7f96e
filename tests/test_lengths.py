import pytest
from hypothesis import given
from hypothesis import strategies as st

from sparseup.lengths import PAPER_SIZES, parse_box
from sparseup.size import Size


@pytest.mark.parametrize(
    ("name", "expected"),
    [("A4", (2480, 3508)), ("a3", (3508, 4961)), ("B5", (2079, 2953)), ("Letter", (2550, 3300))],
)
def test_paper_names_give_the_standard_pixel_sizes_at_300_dpi(name, expected):
    assert parse_box("fit", name, 300)[:2] == expected


@given(st.sampled_from(sorted(PAPER_SIZES)), st.sampled_from(["fit", "fill"]), *[st.integers(1, 4000)] * 2)
def test_transposing_the_input_transposes_a_print_size(paper, option, height, width):
    size, width = Size(**{option: paper}, dpi=300), width + (width == height)
    assert size.compute_output_size(height, width) == size.compute_output_size(width, height)[::-1]


def test_the_manifest_distinguishes_a_print_size_from_its_pixel_size():
    assert Size(fill="4x6in", dpi=300).format_box() != Size(fill="1200x1800", dpi=300).format_box()
    assert Size(fill="4x6in-portrait", dpi=300).format_box() == Size(fill=(1200, 1800)).format_box()
