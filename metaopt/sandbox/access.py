"""What a confined process may reach, and which grant would lift a denial."""

from __future__ import annotations

import os
import re
import shlex
import shutil
import site
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from metaopt.config import Grants, SandboxConfig

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm"),
    *("/System/Library", "/System/Cryptexes", "/Library/Apple", "/Library/Developer"),  # macOS
    *("/Library/Frameworks", "/opt/homebrew/bin", "/opt/homebrew/Cellar", "/opt/homebrew/lib"),
    *(
        "/opt/homebrew/opt",
        "/opt/homebrew/share",
        "/private/var/select",
        "/private/var/db/timezone",
    ),
)
# Only what programs need to start: the rest of /etc may hold credentials.
ETC = (
    *("ld.so.*", "alternatives", "passwd", "group", "nsswitch.conf", "host*", "resolv.conf"),
    *("gai.conf", "services", "protocols", "localtime", "timezone", "locale*", "*-release"),
    *("debian_version", "mime.types", "fonts", "python3*", "perl", "java*", "php", "R"),
    *("ssl/certs", "ssl/*.cnf", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust", "gitconfig"),
    *("ca-certificates", "crypto-policies", "terminfo"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
INSTALLATION = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
HARMLESS_VARIABLES = re.compile(r"LANG|LC_\w+|TZ|OPENBLAS_\w+|OMP_NUM_THREADS|LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Policy:
    table: str  # where in the config its grants go
    python: Path
    grants: Grants
    limits: SandboxConfig
    command: str | None = None
    hidden: Sequence[Path] = ()  # never readable, whatever is granted
    private: Sequence[Path] = ()  # the user's folders: readable only by a grant
    packages: Sequence[Path] = ()  # installed inside those folders, and readable all the same

    @property
    def is_confined(self) -> bool:
        return self.limits.isolation != "off"

    def environment(self) -> dict[str, str]:
        names = [
            name
            for name in os.environ
            if name in self.grants.env or HARMLESS_VARIABLES.fullmatch(name)
        ]
        return {
            **{name: os.environ[name] for name in names},
            "PATH": self.search_path(),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUTF8": "1",
            "PYTHONUSERBASE": site.getuserbase(),  # which a job's own HOME would move
        }

    def search_path(self) -> str:
        return os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)])

    def readable(self, interpreter: Iterable[Path]) -> list[Path]:
        implied = without(self._implied(interpreter), [*self.hidden, *self.private])
        return outermost([*implied, *without(self.grants.read, self.hidden)])

    def named(self, interpreter: Iterable[Path]) -> list[Path]:
        """What a job may use, under the names that it knows, which may pass through links."""
        folders = filter(Path.is_absolute, map(Path, self.search_path().split(os.pathsep)))
        return [*self._implied(interpreter), *self.grants.read, *self.grants.write, *folders]

    def _implied(self, interpreter: Iterable[Path]) -> list[Path]:
        implied = [*map(Path, SYSTEM), *interpreter, *self.packages, *self._named_by_command()]
        return implied + [path for pattern in ETC for path in Path("/etc").glob(pattern)]

    def writable(self) -> list[Path]:
        return outermost(without(self.grants.write, self.hidden))

    def _named_by_command(self) -> Iterator[Path]:
        """Files that the command names by absolute path, and its programs' installations."""
        words = command_words(self.command or "")
        yield from map(Path, absolute_files(words))
        for word in words:
            if not (word.startswith("/") or "/" not in word):
                continue
            if program := shutil.which(word, path=self.search_path()):
                yield Path(program)
                for place in (Path(program), Path(program).resolve()):
                    yield from (p.parent for p in place.parents if p.parent.name == "node_modules")
                    if place.parent.name == "bin":
                        yield from (place.parent.parent / part for part in INSTALLATION)


def command_words(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        return command.split()


def absolute_files(words: Iterable[str]) -> list[str]:
    return [word for word in words if word.startswith("/") and os.path.isfile(word)]  # noqa: PTH113


def find_python(stated: Path | None, folder: Path | None) -> Path:
    """The folder's own venv, or else the active one, or else metaopt's."""
    venvs = [folder / name for name in (".venv", "venv")] if folder else []
    venvs += [Path(active)] if (active := os.environ.get("VIRTUAL_ENV")) else []
    found = (venv / "bin/python" for venv in venvs if (venv / "bin/python").exists())
    return stated or next(found, Path(sys.executable))


def without(paths: Iterable[Path], barred: Sequence[Path]) -> Iterator[Path]:
    """Real paths. Rules can only allow, so a folder that holds a barred path comes in pieces."""
    real = {path.resolve() for path in barred}
    holders = {parent for path in real for parent in path.parents}
    queue, seen = [Path(os.path.realpath(path)) for path in paths], set()
    while queue:
        path = queue.pop()
        if path in seen or path in real or not os.path.exists(path):  # noqa: PTH110
            continue
        seen.add(path)
        if path in holders:
            queue += [child for child in path.iterdir() if not child.is_symlink()]
        else:
            yield path


def outermost(paths: Iterable[Path], others: Iterable[Path] = ()) -> list[Path]:
    """Those of `paths` that lie in no other of them, and in none of `others`."""
    kept, last = [], "\0"
    # With a slash at its end, a folder sorts just before all that it holds.
    names = [(f"{path}/", False, path) for path in others]
    for name, is_wanted, path in sorted(names + [(f"{path}/", True, path) for path in paths]):
        if not name.startswith(last):
            last = name
            kept += [path] if is_wanted else []
    return kept
