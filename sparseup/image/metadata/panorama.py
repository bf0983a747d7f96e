"""Google's Photo Sphere (GPano) XMP metadata."""

from sparseup.image.metadata import xml_editing


def covers_360_degrees(xmp: bytes) -> bool:
    """Whether the image has the full width of its panorama, so that its left and right edges join."""
    if b"GPano:" not in xmp:
        return False
    full_width = xml_editing.get_number(xmp, "GPano:FullPanoWidthPixels")
    return bool(full_width) and full_width == xml_editing.get_number(xmp, "GPano:CroppedAreaImageWidthPixels")
