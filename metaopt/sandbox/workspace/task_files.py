"""Copies the parts of a task into a workspace, and reads what its scripts name."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path

from metaopt.records import Workspace

LARGEST_SCRIPT = 2**20  # bytes; a larger file is data
WORD = re.compile(r"[\w./-]+")
SHEBANG = re.compile(r"^#!.*", re.MULTILINE)
# In these a path is meant to be opened. In other files it is data, as in a log.
CODE = re.compile(
    r"Makefile|.*\.(sh|py|[cm]?js|ts|rb|pl|go|rs|c|cpp|h|toml|ya?ml|ini|cfg|conf|env)"
)


def copy_start(workspace: Workspace, located: Callable[[str], str] | None, folder: Path) -> None:
    """The agent may change these, though the user's own be read-only. Links stay links."""
    for name in workspace.files:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        _copy_file(workspace.root / workspace.files[name], folder / name)
    if not workspace.is_row and (source := workspace.root / "environment").is_dir():
        _copy_tree(str(source), str(folder))
        if located:
            for file, text in _scripts(folder):
                if (CODE.fullmatch(file.name) or SHEBANG.match(text)) and not file.is_symlink():
                    _rewrite(file, text, located(text))


def copy_scripts(source: Path, located: Callable[[str], str], folder: Path) -> None:
    """Copies tests/ or solution/, with what their links lead to."""
    shutil.copytree(source, folder, copy_function=_copy_file, dirs_exist_ok=True)
    for file, text in _scripts(folder):
        ready = located(text)
        if file.suffix in (".sh", ".bash") or SHEBANG.match(text.removeprefix("\ufeff")):
            # As git checks scripts out on Windows, they cannot be run.
            ready = ready.removeprefix("\ufeff").replace("\r\n", "\n")
            file.chmod(0o755)
        _rewrite(file, text, ready)


def script_command(file: Path, shown: str) -> str:
    """A script's first line decides. Without one it is for bash, or for sh where that is all."""
    first = file.read_text("utf-8-sig", errors="replace").partition("\n")[0].strip()
    words = first.removeprefix("#!").split() if first.startswith("#!") else ["bash"]
    if not any(word.endswith("bash") for word in words):
        return f"exec {shlex.join([*words, shown])} 2>&1"
    options = [word for word in words if word.startswith("-") and word != "-S"]
    return f'exec "$(command -v bash || echo sh)" {shlex.join([*options, shown])} 2>&1'


def words_of_tests(workspace: Workspace) -> list[str]:
    """The words of the shell scripts that run the tests, and the paths of the tests' files."""
    folder = workspace.root / "tests"
    texts = [text for file, text in _scripts(folder) if file.suffix == ".sh"]
    return sorted({*_words(texts), *(f"/tests/{path.name}" for path in folder.iterdir())})


def intended_words(workspace: Workspace, instruction: str) -> list[str]:
    """Names that the task means to be changed: the solution's, or else the instruction's."""
    found = list(_scripts(workspace.root / "solution"))
    texts = [SHEBANG.sub("", f"{text} {file.name}") for file, text in found] or [instruction]
    return sorted(_words(texts))


def reward_files(workspace: Workspace) -> list[str]:
    """Code under test could write the kind of reward that the tests themselves never name."""
    text = "".join(text for _, text in _scripts(workspace.root / "tests"))
    names = ["reward.json", "reward.txt"]
    return [name for name in names if name in text] or names


def _words(texts: list[str]) -> set[str]:
    return {word.rstrip("./") for text in texts for word in WORD.findall(text)}


def _scripts(folder: Path) -> Iterator[tuple[Path, str]]:
    for file in folder.rglob("*"):
        if file.is_file() and file.stat().st_size <= LARGEST_SCRIPT:
            try:
                yield file, file.read_bytes().decode()
            except UnicodeDecodeError:
                continue


def _rewrite(file: Path, old: str, new: str) -> None:
    if new != old:
        found = file.stat()
        file.write_bytes(new.encode())
        os.utime(file, ns=(found.st_atime_ns, found.st_mtime_ns))


def _copy_tree(source: str, target: str) -> None:
    """As `shutil.copytree`, in half the time for many small files."""
    for entry in os.scandir(source):
        place = f"{target}/{entry.name}"
        if entry.is_symlink():
            os.symlink(os.readlink(entry), place)  # noqa: PTH115, PTH211
        elif entry.is_dir():
            os.mkdir(place)  # noqa: PTH102
            _copy_tree(entry.path, place)
        elif entry.is_file():
            _copy_file(entry.path, place)


def _copy_file(source: str | Path, target: str | Path) -> None:
    """Times are kept, since `make` and git go by them."""
    with open(source, "rb", 0) as old, open(target, "wb", 0) as new:  # noqa: PTH123
        found = os.fstat(old.fileno())
        shutil.copyfileobj(old, new)
        os.fchmod(new.fileno(), stat.S_IMODE(found.st_mode) | stat.S_IWUSR)
        os.utime(new.fileno(), ns=(found.st_atime_ns, found.st_mtime_ns))
