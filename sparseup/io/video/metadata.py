"""Container and stream tags: which are copied, and which the output turns out to lack."""

import re
from collections.abc import Collection, Mapping

_STALE_KEY = re.compile(
    r"major_brand|minor_version|compatible_brands|encoder|software|vendor_id|alpha_mode"
    r"|(duration|bps|number_of_frames|number_of_bytes|_statistics_\w+)(-\w+)?",
    re.IGNORECASE,
)
"""Tags that describe the input's encoding."""
_FUNCTIONAL_KEYS = ("language", "filename", "mimetype")
"""Tags that --strip keeps, since players select tracks and fonts by them."""
_MOV_KEYS = re.compile(
    r"(title|artist|album_artist|composer|album|date|comment|genre|copyright|grouping|lyrics|description|synopsis"
    r"|show|episode_id|network|keywords|episode_sort|season_number|media_type|hd_video|gapless_playback|compilation"
    r"|track|disc|make|model|location|creation_time|timecode)(-\w{3})?"
)
"""Tags that have a box of their own in MP4 and MOV."""
_SIDE_DATA_NAMES = {
    "MASTERING_DISPLAY_METADATA": "HDR10 metadata",
    "CONTENT_LIGHT_LEVEL": "HDR10 metadata",
    "frame_cropping": "the container's crop rectangle",
    "A53_CC": "closed captions",
    "DOVI_METADATA": "Dolby Vision metadata",
    "DOVI_RPU_BUFFER": "Dolby Vision metadata",
    "DYNAMIC_HDR_PLUS": "HDR10+ metadata",
    "DYNAMIC_HDR_VIVID": "HDR Vivid metadata",
    "AMBIENT_VIEWING_ENVIRONMENT": "the ambient viewing environment",
    "ICC_PROFILE": "the ICC profile",
    "SPHERICAL": "the 360-degree projection",
    "STEREO3D": "the stereoscopic layout",
}


def select_tags(tags: Mapping[str, str], strip: bool) -> dict[str, str]:
    return {
        key: value
        for key, value in tags.items()
        if (key.lower() in _FUNCTIONAL_KEYS if strip else not _STALE_KEY.fullmatch(key))
    }


def needs_quicktime_keys(tags: Mapping[str, str]) -> bool:
    """Whether MP4 can store `tags` only as a list of named keys, as phones write."""
    return not all(map(_MOV_KEYS.fullmatch, tags))


def list_missing_tags(expected: Mapping[str, str], actual: Mapping[str, str]) -> list[str]:
    """Return the keys that `actual` lacks. Containers rename some keys, and reformat some values."""
    keys = {key.lower() for key in actual} | {"handler_name"}
    return [
        " ".join(key.lower().split())
        for key, value in expected.items()
        if key.lower() not in keys and value not in (*actual.values(), "", "und")
    ]


def list_dropped_side_data(source_types: Collection[str], output_types: Collection[str]) -> list[str]:
    return [name for key, name in _SIDE_DATA_NAMES.items() if key in source_types and key not in output_types]
