"""Unusual but valid variants are read or refused by name, and metadata bombs are refused quickly."""

import io
import shutil
import struct
import subprocess
import zlib
from xml.etree import ElementTree

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, PngImagePlugin

from sparseup import InputError, OutputError
from sparseup.image.metadata.container import Cicp
from sparseup.io.codecs.common import isobmff
from sparseup.io.codecs.common.isobmff import pack_box
from sparseup.io.codecs.jxl import header, profile
from sparseup.io.codecs.jxl.bits import Reader, Writer
from sparseup.io.codecs.png.chunks import SIGNATURE, pack_chunk
from sparseup.io.reading import open_image, read_still
from tests.fake_model import make_scene


def read_metadata(source):
    with open_image(source, 10**6) as (_, image):
        return image.pages[0].metadata


def write_dx10(save_image, pixels, alpha_mode):
    source = save_image(pixels, ".dds", pixel_format="BC3")
    source.write_bytes(
        source.read_bytes()[:128] + struct.pack("<5I", 28, 3, 0, 1, alpha_mode) + pixels.tobytes()
    )
    return source


def test_premultiplied_dds_has_the_right_colours(save_image, upscale_fake):
    source = write_dx10(save_image, np.full((8, 8, 4), (100, 50, 0, 128), np.uint8), alpha_mode=2)
    assert Image.open(upscale_fake(source, ".png")).getpixel((5, 5)) == (199, 100, 0, 128)
    assert upscale_fake(source).read_bytes()[144:152] == bytes([2, 0, 0, 0, 100, 50, 0, 128])


@pytest.mark.parametrize("content", ["photo", "pixels"])
def test_dxt4_stays_premultiplied(save_image, upscale_fake, content):
    source = save_image(np.full((8, 8, 4), (99, 49, 0, 128), np.uint8), ".dds", pixel_format="DXT5")
    source.write_bytes(source.read_bytes().replace(b"DXT5", b"DXT4"))
    assert read_still(upscale_fake(source, content=content)).layout.premultiplied


def test_custom_fourth_channel_of_a_dds_hides_no_colours(save_image, upscale_fake):
    pixels = np.full((16, 16, 4), 255, np.uint8)
    pixels[:, 8:] = 10, 200, 30, 0
    assert read_still(upscale_fake(write_dx10(save_image, pixels, alpha_mode=4))).pixels[0, -1].tolist() == [
        10,
        200,
        30,
        0,
    ]


def test_block_compressed_dds_keeps_a_size_that_direct3d_loads(tmp_path, save_image, upscale_fake):
    source = save_image(make_scene(64, 96), ".dds", pixel_format="DXT1")
    with pytest.raises(OutputError, match=r"in.dds: .*150x100.*multiples of 4.*152x100"):
        upscale_fake(source, width=150)
    assert list(tmp_path.iterdir()) == [source]
    assert Image.open(upscale_fake(source, fill="152x100")).pixel_format == "DXT1"


def test_premultiplied_tga_has_the_right_colours(save_image):
    data = save_image(np.full((4, 4, 4), (100, 50, 0, 128), np.uint8), ".tga").read_bytes()
    body = data[:-26] + struct.pack("<H492xB", 495, 4) + struct.pack("<2I", len(data) - 26, 0) + data[-18:]
    assert read_still(io.BytesIO(body)).pixels[0, 0].tolist() == [199, 100, 0, 128]


def test_ios_png_is_read():
    compressor = zlib.compressobj(wbits=-15)
    data = compressor.compress(b"\0" + bytes([0, 50, 100, 128, 3, 2, 1, 255])) + compressor.flush()
    chunks = (
        (b"CgBI", b"P\0 \6"),
        (b"IHDR", struct.pack(">IIBB3x", 2, 1, 8, 6)),
        (b"IDAT", data),
        (b"IEND", b""),
    )
    still = read_still(io.BytesIO(SIGNATURE + b"".join(pack_chunk(*chunk) for chunk in chunks)))
    assert still.pixels.tolist() == [[[199, 100, 0, 128], [1, 2, 3, 255]]]


def test_jxl_in_dci_p3_with_pq_keeps_its_code_points(tmp_path, upscale_fake):
    codestream = imagecodecs.jpegxl_encode(make_scene(), lossless=True, usecontainer=False)
    (source := tmp_path / "in.jxl").write_bytes(
        header.set_colour_encoding(codestream, Cicp(11, 16), b"", 1000)
    )
    for suffix in (".jxl", ".png", ".avif"):
        assert read_metadata(upscale_fake(source, suffix)).cicp == Cicp(11, 16)


@pytest.mark.parametrize("suffix", [".png", ".jxl", ".avif", ".heic"])
@pytest.mark.parametrize("code_points", [(300, 13), (9, 999), (3, 0)], ids=str)
def test_reserved_code_points_count_as_unspecified(tmp_path, upscale_fake, suffix, code_points):
    isobmff.set_cicp(
        memoryview(data := bytearray(imagecodecs.avif_encode(make_scene(), 50))), Cicp(*code_points)
    )
    (source := tmp_path / "in.avif").write_bytes(data)
    assert read_metadata(upscale_fake(source, suffix)).cicp == (Cicp(9, 13) if code_points[0] == 9 else None)


def test_jxl_profile_of_zero_bit_symbols_is_refused_early():
    bits = Writer()
    bits.write_u64(4_000_000)
    for value, count in ((0, 1), (1, 3), (1, 1), (15, 4), (0, 1)):  # A prefix code with one symbol.
        bits.write(value, count)
    with pytest.raises(ValueError, match="expands from a few bytes"):
        profile.read(Reader(bits.to_bytes() + bytes(200_000)))


def test_compressed_jxl_boxes_have_one_limit():
    box = pack_box(b"brob", b"xml ", imagecodecs.brotli_encode(b" " * (8 << 20), 5))
    metadata = read_metadata(
        io.BytesIO(imagecodecs.jpegxl_encode(make_scene(), usecontainer=True) + box * 100)
    )
    assert not metadata.xmp and set(metadata.dropped) == {
        "compressed metadata that is invalid or exceeds the size limit",
        "repeated metadata boxes",
    }


def test_compressed_png_chunks_have_one_limit(save_image):
    data = save_image(make_scene()).read_bytes()
    chunk = pack_chunk(b"zTXt", b"XML:com.adobe.xmp\0\0", zlib.compress(b" " * 500_000))
    metadata = read_metadata(io.BytesIO(data[:33] + chunk * 20 + data[33:]))
    assert metadata.dropped.count("compressed metadata that exceeds the size limit") == 17


def test_stereo_group_of_a_spatial_heic_gets_a_notice(tmp_path, save_image, upscale_fake):
    data = upscale_fake(save_image(make_scene()), ".heic").read_bytes()
    # Item offsets are absolute, so the media data stay where they are, and the new meta box follows them.
    meta = isobmff.find_first(memoryview(data), b"meta")
    group = pack_box(b"grpl", pack_box(b"ster", struct.pack(">5I", 0, 100, 2, 1, 1)))
    (source := tmp_path / "in.heic").write_bytes(
        data.replace(b"meta", b"free", 1) + pack_box(b"meta", meta, group)
    )
    upscale_fake(source)
    assert upscale_fake.result.notices == ("Dropped: the stereo pairing of its images (spatial photo).",)


@pytest.mark.parametrize("name", ["a\x01b", "a\nb", "a&b"])
def test_ome_xml_is_well_formed_for_any_name(tmp_path, upscale_fake, name):
    description = (
        '<OME UUID="urn:uuid:1"><Image><Pixels SizeX="32" SizeY="24">'
        '<TiffData><UUID FileName="in.tif">urn:uuid:1</UUID></TiffData></Pixels></Image></OME>'
    )
    tifffile.imwrite(tmp_path / "in.tif", make_scene(), description=description, metadata=None)
    try:
        (tmp_path / name).touch()
    except OSError:
        pytest.skip("the file system does not allow the name")
    result = upscale_fake(tmp_path / "in.tif", f"{name}.tif")
    with Image.open(result) as image:
        links = ElementTree.fromstring(image.tag_v2[270]).iter("UUID")
    assert [link.get("FileName") for link in links] == [result.name] * name.isprintable()


def save_with_text(save_image, texts, **options):
    info = PngImagePlugin.PngInfo()
    for keyword, value in texts.items():
        info.add_text(keyword, value, zip=True)
    return save_image(make_scene(), pnginfo=info, **options)


def read_user_comment(path):
    return Image.open(path).getexif().get_ifd(0x8769)[0x9286]


@pytest.mark.parametrize("suffix", [".jpg", ".webp", ".avif"])
def test_png_text_moves_to_the_user_comment(save_image, upscale_fake, suffix):
    source = save_with_text(save_image, {"Author": "Zoë 猫", "parameters": "a red cup, Steps: 20"})
    expected = b"UNICODE\0" + "a red cup, Steps: 20\nAuthor: Zoë 猫".encode("utf-16-be")
    assert read_user_comment(upscale_fake(source, suffix)) == expected and not upscale_fake.result.notices
    assert not Image.open(upscale_fake(source, suffix, strip=True)).getexif()


def test_text_that_exceeds_a_jpeg_segment_costs_no_other_metadata(save_image, upscale_fake):
    exif = Image.Exif()
    exif[271] = "Maker"
    exif.get_ifd(0x8769)[0x9286] = b"ASCII\0\0\0old"
    result = upscale_fake(
        save_with_text(save_image, {"workflow": "x" * 70_000, "prompt": "cup"}, exif=exif), ".jpg"
    )
    assert (
        read_user_comment(result) == b"ASCII\0\0\0old\nprompt: cup"
        and Image.open(result).getexif()[271] == "Maker"
    )
    assert upscale_fake.result.notices == ("JPEG cannot store some of its metadata: text.",)


@pytest.mark.skipif(not shutil.which("exiftool"), reason="needs exiftool")
def test_exiftool_reads_the_user_comment(save_image, upscale_fake):
    source = save_with_text(save_image, {"parameters": "a red cup, 猫"})
    results = [upscale_fake(source, suffix) for suffix in (".jpg", ".tif", ".webp", ".jp2", ".heic")]
    output = subprocess.check_output(["exiftool", "-q", "-s3", "-UserComment", *results], encoding="utf-8")
    assert output.splitlines() == ["a red cup, 猫"] * len(results)


def test_only_corruption_is_called_corrupt(save_image):
    twelve_bit_jpeg = imagecodecs.jpeg8_encode(make_scene().astype(np.uint16), bitspersample=12)
    bc6h = bytearray(save_image(make_scene(channels=4), ".dds", pixel_format="BC3").read_bytes())
    bc6h[128] = 95
    five_bands = b"P7\nWIDTH 1\nHEIGHT 1\nDEPTH 5\nMAXVAL 255\nENDHDR\n12345"
    for data, cause in ((twelve_bit_jpeg, "12 bits"), (bc6h, "BC6H"), (five_bands, "5 channels")):
        with pytest.raises(InputError, match=f"^-: is an unsupported variant of .*{cause}"):
            read_still(io.BytesIO(data))
    with pytest.raises(InputError, match=r"^-: is a corrupt or truncated PGM file"):
        read_still(io.BytesIO(b"P2 2 2 255 100 200 "))
