"""GIF block labels and data sub-blocks, for the reader and the writer."""

IMAGE, EXTENSION, TRAILER = b",!;"
CONTROL, COMMENT, APPLICATION = 0xF9, 0xFE, 0xFF
LOOPS, ICC, XMP = (b"NETSCAPE2.0", b"ANIMEXTS1.0"), b"ICCRGBG1012", b"XMP DataXMP"
XMP_END = bytes([1, *range(255, -1, -1), 0])
"""XMP is stored without sub-blocks. This "magic trailer" ends the block for readers that parse it as such."""
LEAVE, CLEAR, RESTORE = 1, 2, 3
STORAGE = "gif"
"""`Page.storage` of a GIF, whose result needs no notice about GIF's limits."""


def split_sub_blocks(data: bytes, position: int) -> tuple[list[bytes], int]:
    """Return the data sub-blocks at `position`, and their end offset. Raise IndexError if they are truncated."""
    sub_blocks = []
    while length := data[position]:
        sub_blocks.append(data[position + 1 : position + 1 + length])
        position += 1 + length
    return sub_blocks, position + 1


def pack_sub_blocks(content: bytes) -> bytes:
    sub_blocks = (content[start : start + 255] for start in range(0, len(content), 255))
    return b"".join(bytes([len(sub_block)]) + sub_block for sub_block in sub_blocks) + b"\0"
