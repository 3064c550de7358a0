"""From a model's name to a GGUF file on this machine."""

import glob
import os
import sys
from pathlib import Path

from filelock import FileLock
from huggingface_hub import hf_hub_download, snapshot_download
from huggingface_hub.errors import EntryNotFoundError, HfHubHTTPError, HFValidationError

from metaopt.errors import InputError
from metaopt.local.convert import check_supported, convert

NAMES = "Name a Hugging Face repo, a GGUF file in one (owner/repo/file.gguf), or a .gguf path."


def fetch(name: str) -> Path:
    path = Path(name).expanduser()
    is_gguf = path.suffix.lower() == ".gguf"
    if is_gguf and path.is_file():
        return path
    if is_gguf and (name.startswith((".", "/", "~")) or len(path.parts) < 3):
        raise InputError(f"{name}: no such file. {NAMES}")
    try:
        if is_gguf:
            owner, repo, file = name.split("/", 2)
            return Path(hf_hub_download(f"{owner}/{repo}", file))
        return _converted(name)
    except (EntryNotFoundError, HfHubHTTPError, HFValidationError, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(f"{name}: cannot get this model: {cause}\n{NAMES}") from None


def _converted(repo: str) -> Path:
    """A converted model is used from then on without the network, so a run's model never moves."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "metaopt/models"
    stem = repo.replace("/", "--")
    if converted := next(cache.glob(f"{glob.escape(stem)}.q?_0.gguf"), None):
        return converted
    folder = _download(repo)
    target = cache / f"{stem}.{check_supported(repo, folder).encoding.name.lower()}.gguf"
    cache.mkdir(parents=True, exist_ok=True)
    with FileLock(target.with_suffix(".lock")):
        if not target.exists():
            print(f"Converting it, once, to {target}", file=sys.stderr)
            partial = target.with_suffix(".partial")
            convert(repo, folder, partial)
            partial.replace(target)
    return target


def _download(repo: str) -> Path:
    """The small files come first, so that gigabytes are not fetched only to be refused."""
    print(f"Downloading {repo}", file=sys.stderr)
    folder = Path(snapshot_download(repo, allow_patterns=["config.json", "tokenizer*.json"]))
    check_supported(repo, folder)
    snapshot_download(repo, revision=folder.name, allow_patterns=["model*.safetensors", "*.jinja"])
    return folder
