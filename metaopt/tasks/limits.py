"""Limits on input files, well above real use."""

from pathlib import Path

from metaopt.errors import InputError

MAX_FILE_BYTES = 2_000_000_000  # unpacked
MAX_ROW_CHARACTERS = 64_000_000
MAX_DEPTH = 200  # as in the JSON parser


def check_size(path: Path, size: int) -> None:
    if size > MAX_FILE_BYTES:
        raise InputError(
            f"{path}: holds {size / 1e9:.1f} GB, over the limit of {MAX_FILE_BYTES / 1e9:g} GB. "
            "Use a sample of its rows."
        )
