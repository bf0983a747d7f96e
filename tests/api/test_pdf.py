"""PDFs. Poppler is the independent renderer."""

import io
import os
import shutil
import subprocess
import zlib
from pathlib import Path

import imagecodecs
import img2pdf
import numpy as np
import pikepdf
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pikepdf import Array, Dictionary, Name, Stream
from PIL import Image, ImageCms

from sparseup import InputError, OptionError, SparseupError, upscale_file
from sparseup.io.pdf import placement
from tests.commands import model, run_and_get_stderr, run_upscale  # noqa: F401
from tests.fake_model import compute_mean_difference, downscale_by_mean, make_scene

HEIGHT, WIDTH = 30, 44
RGB = make_scene(HEIGHT, WIDTH)
GREY, CMYK = RGB[..., 0].copy(), make_scene(HEIGHT, WIDTH, 4) // 2
DISC = np.hypot(*(np.indices((HEIGHT, WIDTH)) - 15)) < 11
DRAW = f"q {WIDTH} 0 0 {HEIGHT} 0 0 cm /Im Do Q"


def needs(*programs):
    return pytest.mark.skipif(not all(map(shutil.which, programs)), reason=f"needs {', '.join(programs)}")


def make_image(pdf, data, colour_space=Name.DeviceRGB, bits=8, size=(HEIGHT, WIDTH), **entries):
    described = {} if entries.get("ImageMask") else {"ColorSpace": colour_space, "BitsPerComponent": bits}
    data = data if isinstance(data, bytes) else data.tobytes()
    return Stream(
        pdf,
        data,
        Type=Name.XObject,
        Subtype=Name.Image,
        Height=size[0],
        Width=size[1],
        **described,
        **entries,
    )


def make_form(pdf, content, objects, **entries):
    resources = Dictionary(XObject=Dictionary(**objects))
    return Stream(
        pdf, content.encode(), Subtype=Name.Form, BBox=[0, 0, WIDTH, HEIGHT], Resources=resources, **entries
    )


def add_page(pdf, content=DRAW, **objects):
    page = pdf.add_blank_page(page_size=(WIDTH, HEIGHT))
    page.Contents = Stream(pdf, content if isinstance(content, bytes) else content.encode())
    page.Resources = Dictionary(XObject=Dictionary(**objects))
    return page


def write_pdf(path="in.pdf", create_image=lambda pdf: make_image(pdf, RGB), **save_options):
    """One page at 72 dpi, with the image over a green background, and red as the colour of a stencil."""
    with pikepdf.new() as pdf:
        add_page(pdf, f"0 .6 0 rg 0 0 99 99 re f 1 0 0 rg {DRAW}", Im=create_image(pdf))
        pdf.save(path, **save_options)
    return path


def list_image_sizes(path):
    with pikepdf.open(path) as pdf:
        images = [
            each for each in pdf.objects if isinstance(each, Stream) and each.get("/Subtype") == Name.Image
        ]
        return sorted((int(image.Height), int(image.Width)) for image in images)


def render(path, dpi):
    process = subprocess.run(
        ["pdftoppm", "-r", str(dpi), "-l", "1", str(path)], capture_output=True, check=True
    )
    assert not process.stderr
    return np.array(Image.open(io.BytesIO(process.stdout)))


def encode_with_pillow(image, format, **options):
    buffer = io.BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def make_fax_image(pdf, black_is_1, **entries):
    tiff = encode_with_pillow(Image.fromarray(DISC), "TIFF", compression="group4")
    tags = Image.open(io.BytesIO(tiff)).tag_v2
    parameters = Dictionary(K=-1, Columns=WIDTH, BlackIs1=black_is_1)
    data = tiff[tags[273][0] :][: tags[279][0]]
    return make_image(
        pdf, data, Name.DeviceGray, 1, Filter=Name.CCITTFaxDecode, DecodeParms=parameters, **entries
    )


def make_jbig2_image(pdf):
    """A page information segment, and a generic region that is coded as a fax."""
    size = WIDTH.to_bytes(4) + HEIGHT.to_bytes(4)
    segments = [
        (48, size + bytes(11)),
        (38, size + bytes(9) + b"\1" + make_fax_image(pdf, False).read_raw_bytes()),
    ]
    data = b"".join(
        index.to_bytes(4) + bytes([code, 0, 1]) + len(body).to_bytes(4) + body
        for index, (code, body) in enumerate(segments)
    )
    return make_image(pdf, data, Name.DeviceGray, 1, Filter=Name.JBIG2Decode)


def make_grey(pdf, pixels=GREY, **entries):
    return make_image(pdf, pixels, Name.DeviceGray, size=pixels.shape, **entries)


def make_stencil(pdf, **entries):
    return make_image(pdf, np.packbits(DISC, axis=1), ImageMask=True, **entries)


def make_jpeg(pdf, pixels, mode, colour_space, **entries):
    data = encode_with_pillow(
        Image.frombytes(mode, (WIDTH, HEIGHT), pixels.tobytes()), "JPEG", quality=95, subsampling=0
    )
    return make_image(pdf, data, colour_space, Filter=Name.DCTDecode, **entries)


def make_tint_space(pdf, family, names, code):
    function = Stream(
        pdf,
        code,
        FunctionType=4,
        Domain=[0, 1] * (len(names) if family == Name.DeviceN else 1),
        Range=[0, 1] * 3,
    )
    return Array([family, names, Name.DeviceRGB, function])


PALETTE = Array(
    [Name.Indexed, Name.DeviceRGB, 15, np.uint8([(17 * i, 255 - 17 * i, 99) for i in range(16)]).tobytes()]
)
NIBBLES = GREY[:, ::2] & 0xF0 | GREY[:, 1::2] >> 4
SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
IMAGES = {
    "rgb": lambda pdf: make_image(pdf, RGB),
    "16 bits": lambda pdf: make_image(pdf, (RGB * np.uint16(256)).astype(">u2"), bits=16),
    "4 bits": lambda pdf: make_image(pdf, NIBBLES, Name.DeviceGray, 4),
    "inverted": lambda pdf: make_grey(pdf, Decode=[1, 0]),
    "cmyk": lambda pdf: make_image(pdf, CMYK, Name.DeviceCMYK),
    "icc": lambda pdf: make_image(pdf, RGB, Array([Name.ICCBased, Stream(pdf, SRGB, N=3)])),
    "lab": lambda pdf: make_image(
        pdf, RGB // 4 + 100, Array([Name.Lab, Dictionary(WhitePoint=[0.96, 1, 0.82])])
    ),
    "separation": lambda pdf: make_image(
        pdf, GREY, make_tint_space(pdf, Name.Separation, Name.Gold, b"{dup 0}")
    ),
    "two inks": lambda pdf: make_image(
        pdf, RGB[..., :2], make_tint_space(pdf, Name.DeviceN, [Name.A, Name.B], b"{0}")
    ),
    "indexed": lambda pdf: make_image(pdf, NIBBLES, PALETTE, 4),
    "indexed, inverted": lambda pdf: make_image(pdf, NIBBLES, PALETTE, 4, Decode=[15, 0]),
    "indexed, 1 bit": lambda pdf: make_image(
        pdf, np.packbits(DISC, axis=1), Array([Name.Indexed, Name.DeviceRGB, 1, b"\xff\0\0\0\0\xff"]), 1
    ),
    "jpeg": lambda pdf: make_jpeg(pdf, RGB, "RGB", Name.DeviceRGB),
    "jpeg, cmyk": lambda pdf: make_jpeg(pdf, CMYK, "CMYK", Name.DeviceCMYK, Decode=[1, 0] * 4),
    "jpeg, cmyk without decode": lambda pdf: make_jpeg(pdf, ~CMYK, "CMYK", Name.DeviceCMYK),
    "jpeg, deflated": lambda pdf: make_image(
        pdf,
        zlib.compress(imagecodecs.jpeg8_encode(GREY, 95)),
        Name.DeviceGray,
        Filter=[Name.FlateDecode, Name.DCTDecode],
    ),
    "jpeg 2000": lambda pdf: make_image(pdf, imagecodecs.jpeg2k_encode(RGB), Filter=Name.JPXDecode),
    "fax": lambda pdf: make_fax_image(pdf, False),
    "fax, black is 1": lambda pdf: make_fax_image(pdf, True),
    "fax stencil": lambda pdf: make_fax_image(pdf, False, ImageMask=True, Decode=[1, 0]),
    "jbig2": make_jbig2_image,
    "stencil": make_stencil,
    "stencil mask": lambda pdf: make_image(pdf, RGB, Mask=make_stencil(pdf)),
    "stencil mask, inverted": lambda pdf: make_image(pdf, RGB, Mask=make_stencil(pdf, Decode=[1, 0])),
    "colour key": lambda pdf: make_image(pdf, RGB * DISC[..., None], Mask=[0] * 6),
    "colour key, indexed": lambda pdf: make_image(
        pdf, np.uint8((GREY >> 5) + 1) * DISC, PALETTE, Mask=[0, 0]
    ),
    "soft mask": lambda pdf: make_jpeg(pdf, RGB, "RGB", Name.DeviceRGB, SMask=make_grey(pdf, Decode=[1, 0])),
    "soft mask, cmyk": lambda pdf: make_image(pdf, CMYK, Name.DeviceCMYK, SMask=make_grey(pdf)),
    "soft mask, larger": lambda pdf: make_image(
        pdf, RGB, SMask=make_grey(pdf, GREY.repeat(2, 0).repeat(2, 1))
    ),
    "matte": lambda pdf: make_image(
        pdf, np.uint8(RGB * (GREY[..., None] / 255)), SMask=make_grey(pdf, Matte=[0, 0, 0])
    ),
}


@needs("pdftoppm")
@pytest.mark.parametrize("name", IMAGES)
def test_image_is_upscaled_and_renders_as_before(name):
    result = upscale_file(write_pdf(create_image=IMAGES[name]), "out.pdf")
    assert not [notice for notice in result.notices if "replicated" not in notice]
    assert set(list_image_sizes("out.pdf")) == {
        (2 * height, 2 * width) for height, width in list_image_sizes("in.pdf")
    }
    expected, actual = (downscale_by_mean(render(path, 288), 4) for path in ("in.pdf", "out.pdf"))
    assert compute_mean_difference(actual, expected) < 5 < expected.std((0, 1)).max()
    with pikepdf.open("out.pdf") as pdf:
        assert not pdf.check_pdf_syntax()


def test_lossless_image_gets_the_pixels_that_a_png_gets():
    Image.fromarray(RGB).save("in.png")
    upscale_file("in.png", "out.png", 3)
    result = upscale_file(write_pdf(), "out.pdf", 3)
    assert (result.input_size, result.output_size, result.frames) == ((44, 30), (132, 90), 1)
    with pikepdf.open("out.pdf") as pdf:
        assert pdf.pages[0].Resources.XObject.Im.read_bytes() == Image.open("out.png").tobytes()


def test_bilevel_scan_stays_bilevel_with_smoother_edges():
    def draw_disc(scale):
        return np.hypot(*((np.indices((64 * scale, 512 * scale)) + 0.5) / scale - 32)) < 25

    write_pdf(
        create_image=lambda pdf: make_image(
            pdf, np.packbits(draw_disc(1), axis=1), Name.DeviceGray, 1, (64, 512)
        )
    )
    upscale_file("in.pdf", "out.pdf", 4)
    with pikepdf.open("out.pdf") as pdf:
        actual = np.array(pikepdf.PdfImage(pdf.pages[0].Resources.XObject.Im).as_pil_image())
    assert actual.dtype == bool
    assert (actual != draw_disc(4)).sum() < 0.9 * (
        draw_disc(1).repeat(4, 0).repeat(4, 1) != draw_disc(4)
    ).sum()


def test_shared_image_and_mask_are_upscaled_once_and_stay_shared():
    with pikepdf.new() as pdf:
        mask = make_grey(pdf)
        first, second = make_image(pdf, RGB, SMask=mask), make_image(pdf, ~RGB, SMask=mask)
        for image in (first, second, first):
            add_page(pdf, Im=image)
        pdf.save("in.pdf")
    assert upscale_file("in.pdf", "out.pdf").frames == 2
    assert list_image_sizes("out.pdf") == [(60, 88)] * 3


def draw_in_form(pdf, image):
    form = make_form(pdf, DRAW, {"Im": image}, Matrix=[0, 2, -2, 0, 0, 0])
    form.Resources.XObject.Loop = form
    form.write(f"{DRAW} 2 0 0 2 0 0 cm /Loop Do".encode())
    add_page(pdf, "q 9 0 0 9 0 0 cm Q /Form Do", Form=form)


def draw_in_annotation(pdf, image):
    appearance = Dictionary(N=make_form(pdf, DRAW, {"Im": image}))
    add_page(pdf, "").Annots = [Dictionary(Subtype=Name.Stamp, Rect=[0, 0, 88, 60], AP=appearance)]


def draw_in_pattern(pdf, image):
    pattern = make_form(pdf, DRAW, {"Im": image}, PatternType=1, Matrix=[2, 0, 0, 2, 0, 0])
    add_page(pdf, "5 0 0 5 0 0 cm /Pattern cs /P scn 0 0 9 9 re f").Resources.Pattern = Dictionary(P=pattern)


def draw_with_user_unit(pdf, image):
    add_page(pdf, Im=image).UserUnit = 2


def draw_at_two_sizes(pdf, image):
    add_page(pdf, Im=image), add_page(pdf, f"2 0 0 2 0 0 cm {DRAW}", Im=image), add_page(pdf, Im=image)


def draw_inline(pdf, image):
    add_page(
        pdf,
        b"88 0 0 60 0 0 cm BI /W 44 /H 30 /BPC 8 /CS /RGB /F /AHx ID %s> EI" % RGB.tobytes().hex().encode(),
    )


@pytest.mark.parametrize(
    "draw",
    [draw_in_form, draw_in_annotation, draw_in_pattern, draw_with_user_unit, draw_at_two_sizes, draw_inline],
)
def test_dpi_follows_the_largest_size_on_a_page(draw):
    with pikepdf.new() as pdf:
        draw(pdf, make_image(pdf, RGB))  # At 36 dpi.
        pdf.save("in.pdf")
    upscale_file("in.pdf", "out.pdf", dpi=108)
    assert list_image_sizes("out.pdf") == [(90, 132)]


def test_dpi_leaves_an_image_that_has_it_and_scale_limits_it():
    write_pdf(create_image=IMAGES["jpeg"])
    assert "No image needs upscaling" in run_and_get_stderr("in.pdf --dpi 73")
    with pikepdf.open("in.pdf") as before, pikepdf.open("in_73dpi.pdf") as after:
        assert len({pdf.pages[0].Resources.XObject.Im.read_raw_bytes() for pdf in (before, after)}) == 1
    upscale_file("in.pdf", "out.pdf", 2, dpi=600)
    assert list_image_sizes("out.pdf") == [(60, 88)]


def test_exponential_nesting_of_forms_is_refused(monkeypatch):
    monkeypatch.setattr(placement, "MAX_FORM_PLACEMENTS", 100)
    with pikepdf.new() as pdf:
        form = make_form(pdf, "", {})
        for depth in range(40):
            form = make_form(pdf, f"/F Do 1.{depth + 11} 0 0 1 0 0 cm /F Do", {"F": form})
        add_page(pdf, "/F Do", F=form)
        pdf.save("in.pdf")
    assert "more than 100 different scales" in run_and_get_stderr("in.pdf", 1)


def test_links_bookmarks_and_metadata_stay_unless_stripped():
    exif = Image.Exif()
    exif[271] = "Secret camera"
    jpeg = encode_with_pillow(Image.fromarray(RGB), "JPEG", exif=exif)
    with pikepdf.new() as pdf:
        page = add_page(pdf, Im=make_image(pdf, jpeg, Filter=Name.DCTDecode))
        page.Annots = [Dictionary(Subtype=Name.Link, Rect=[0, 0, 9, 9], Dest=[page.obj, Name.Fit])]
        with pdf.open_outline() as outline, pdf.open_metadata() as xmp:
            outline.root.append(pikepdf.OutlineItem("Chapter", 0))
            xmp["dc:title"] = "Secret title"
        pdf.save("in.pdf", linearize=True)
    upscale_file("in.pdf", "out.pdf")
    with pikepdf.open("in.pdf") as before, pikepdf.open("out.pdf") as after:
        page = after.pages[0]
        assert page.Annots[0].Dest[0].objgen == after.Root.Outlines.First.Dest[0].objgen == page.obj.objgen
        assert after.Root.Metadata.read_bytes() == before.Root.Metadata.read_bytes()
        assert (after.docinfo.Title, page.MediaBox, after.is_linearized) == (
            "Secret title",
            [0, 0, 44, 30],
            True,
        )
    upscale_file("in.pdf", "stripped.pdf", dpi=50, strip=True)
    assert b"Secret" not in Path("stripped.pdf").read_bytes()
    with pikepdf.open("stripped.pdf") as pdf:
        assert (
            pikepdf.PdfImage(pdf.pages[0].Resources.XObject.Im).as_pil_image().tobytes()
            == Image.open(io.BytesIO(jpeg)).tobytes()
        )


def test_undecodable_image_is_named_and_kept():
    write_pdf(create_image=lambda pdf: make_image(pdf, b"abc"))
    assert "page 1 cannot be decoded (its data end early)" in upscale_file("in.pdf", "out.pdf").notices[0]
    assert list_image_sizes("out.pdf") == [(30, 44)]


@pytest.mark.parametrize("password", ["", "secret"])
def test_encrypted_file_is_refused(password):
    write_pdf(encryption=pikepdf.Encryption(owner="owner", user=password))
    assert "in.pdf: is encrypted" in run_and_get_stderr("in.pdf", 1)


@pytest.mark.parametrize("is_signed", [False, True])
def test_signed_file_is_refused_but_an_empty_signature_field_is_not(is_signed):
    with pikepdf.open(write_pdf("plain.pdf")) as pdf:
        value = {"V": Dictionary(ByteRange=[0, 1, 2, 3], Contents=b"0")} if is_signed else {}
        pdf.Root.AcroForm = Dictionary(Fields=[pdf.make_indirect(Dictionary(FT=Name.Sig, T="s", **value))])
        pdf.save("in.pdf")
    assert ("digitally signed" in run_and_get_stderr("in.pdf", int(is_signed))) == is_signed


@pytest.mark.parametrize(
    ("length", "options", "error_type", "message"),
    [
        (0, {}, InputError, "is empty"),
        (-200, {}, InputError, "is truncated"),
        (None, {"max_pixels": 1000}, InputError, "on page 1 has 1,320 pixels"),
        (None, {"fit": "99x99"}, OptionError, "keeps its page size"),
    ],
)
def test_bad_input_or_option_is_refused(length, options, error_type, message):
    Path("in.pdf").write_bytes(Path(write_pdf()).read_bytes()[:length])
    with pytest.raises(error_type, match=message):
        upscale_file("in.pdf", "out.pdf", **options)
    assert os.listdir() == ["in.pdf"]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.sampled_from(list(IMAGES)),
    st.lists(st.tuples(st.integers(9, 700), st.sampled_from(b" 019/[(<-.R")), min_size=1, max_size=3),
)
def test_corrupt_file_gives_a_pdf_or_a_one_line_error(name, changes):
    content, target = (
        bytearray(
            Path(write_pdf(create_image=IMAGES[name], compress_streams=False, static_id=True)).read_bytes()
        ),
        io.BytesIO(),
    )
    for position, value in changes:
        content[position] = value
    try:
        upscale_file(io.BytesIO(content), target, max_pixels=100_000)
    except SparseupError as error:
        assert "\n" not in str(error) and not target.getvalue()
    else:
        with pikepdf.open(target) as pdf:
            assert len(pdf.pages) == 1


def test_pdfs_in_a_directory_need_include():
    Path("in").mkdir()
    write_pdf("in/a.pdf"), Image.fromarray(RGB).save("in/b.png")
    assert "--include" in run_and_get_stderr("in out") and not Path("out/a.pdf").exists()
    run_upscale("in out --include pdf")
    Path("out/.sparseup-record").unlink()
    assert "2 skipped" in run_and_get_stderr("in out --include pdf")
    Path("out/.sparseup-record").unlink(missing_ok=True)
    assert "88x60" in run_and_get_stderr("in/a.pdf -o out/ -s 3", 1)


def write_with_img2pdf():
    Image.fromarray(np.dstack([RGB, GREY])).save("in.png")
    Path("in.pdf").write_bytes(img2pdf.convert("in.png"))


def write_with_ghostscript():
    Path("in.ps").write_text(
        "%!\n<< /PageSize [120 100] >> setpagedevice /Helvetica findfont 12 scalefont setfont "
        "9 80 moveto (Caption) show\n"
        f"88 60 scale 44 30 8 [44 0 0 -30 0 30] <{RGB.tobytes().hex()}> false 3 colorimage showpage\n"
    )
    subprocess.run(["gs", "-q", "-sDEVICE=pdfwrite", "-o", "in.pdf", "in.ps"], check=True)


def write_with_libreoffice():
    png = imagecodecs.png_encode(np.dstack([RGB, GREY])).hex()
    Path("in.rtf").write_text(rf"{{\rtf1 Caption\par {{\pict\pngblip\picwgoal4400\pichgoal3000 {png}}}}}")
    profile = f"-env:UserInstallation={Path('profile').absolute().as_uri()}"
    subprocess.run(
        ["soffice", profile, "--headless", "--convert-to", "pdf", "in.rtf"], check=True, capture_output=True
    )


@needs("pdftoppm", "pdftotext", "qpdf")
@pytest.mark.parametrize(
    ("write", "words"),
    [
        (write_with_img2pdf, []),
        pytest.param(write_with_ghostscript, ["Caption"], marks=needs("gs")),
        pytest.param(write_with_libreoffice, ["Caption"], marks=needs("soffice")),
    ],
)
def test_pdf_of_another_writer_stays_valid_and_keeps_its_text(write, words):
    write()
    upscale_file("in.pdf", "out.pdf")
    subprocess.run(["qpdf", "--check", "out.pdf"], check=True, capture_output=True)
    assert set(list_image_sizes("out.pdf")) == {(60, 88)}
    assert subprocess.check_output(["pdftotext", "out.pdf", "-"], text=True).split() == words
    dpi = 384 if write is write_with_img2pdf else 72  # Its page is only as large as the image.
    expected, actual = (Image.fromarray(render(path, dpi)).reduce(4) for path in ("in.pdf", "out.pdf"))
    assert compute_mean_difference(np.array(actual), np.array(expected)) < 3


@pytest.mark.parametrize("filters", ["FlateDecode", "FlateDecode FlateDecode", "FlateDecode DCTDecode"])
def test_inflation_is_bounded_by_the_declared_size(filters):
    data = bytes(17 << 20)
    for _ in range(filters.count("Flate")):
        data = zlib.compress(data, 1)
    chain = [Name(f"/{name}") for name in filters.split()]
    write_pdf(create_image=lambda pdf: make_image(pdf, data, Filter=chain), compress_streams=False)
    assert "far more than its declared size" in upscale_file("in.pdf", "out.pdf").notices[0]
    assert list_image_sizes("out.pdf") == [(30, 44)]
    if "DCT" in filters:  # Its EXIF cannot be removed.
        with pytest.raises(InputError, match="far more than its declared size"):
            upscale_file("in.pdf", "stripped.pdf", strip=True)
