"""The released benchmark, from Hugging Face."""

from __future__ import annotations

from pathlib import Path

from metaopt.errors import InputError

OFFICIAL_DATASET = "lukahh/CDR-Bench"
_SUFFIXES = (".jsonl", ".parquet")


def download_dataset(name: str, revision: str | None = None) -> Path:
    """The folder that holds the dataset's tables. A second call is served from the cache."""
    try:
        from huggingface_hub import snapshot_download
    except ImportError:
        raise InputError(f"{name}: downloading needs `pip install huggingface-hub`.") from None
    try:
        patterns = [f"*{suffix}" for suffix in _SUFFIXES]
        folder = snapshot_download(
            name, repo_type="dataset", revision=revision, allow_patterns=patterns
        )
    except Exception as error:  # the library passes on its HTTP client's errors as they are
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name}: cannot download this dataset: {cause}\nCheck the name and the network, set "
            "HF_TOKEN if it is gated, or give the path of a copy."
        ) from None
    return Path(folder)
