"""Classification of the bytes that follow the end of an image in its file."""

from sparseup.image.types import format_dropped_notices

VIDEO, FURTHER_IMAGES = "motion video", "further images in the file"


def describe(data: bytes | memoryview, signature: bytes) -> list[str]:
    """Return a name for `data` in a list, which is empty for padding. `signature` is the format's magic number."""
    if not (content := bytes(data)).strip(b"\0\xff\x1a \r\n"):
        return []
    if b"ftypmp4" in content or b"ftypisom" in content or b"ftypqt" in content:
        return [VIDEO]
    return [FURTHER_IMAGES if signature in content[:4096] else "data after the end of the image"]


def build_notices(data: bytes, end: int | None, signature: bytes) -> list[str]:
    """Return the notices for whatever follows offset `end` in the file `data`."""
    return format_dropped_notices(describe(memoryview(data)[end:], signature) if end else [])
