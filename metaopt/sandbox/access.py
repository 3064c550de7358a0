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
from metaopt.gateway.environment import KEY_VARIABLES

SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/nix/store"),
    *("/sys/devices/system", "/sys/fs/cgroup", "/sys/kernel/mm"),
)
# Only what programs need to start: the rest of /etc may hold credentials.
ETC = (
    *("ld.so.*", "alternatives", "passwd", "group", "nsswitch.conf", "host*", "resolv.conf"),
    *("gai.conf", "services", "protocols", "localtime", "timezone", "locale*", "*-release"),
    *("debian_version", "mime.types", "fonts", "python3*", "perl", "java*", "php", "R"),
    *("ssl/certs", "ssl/*.cnf", "ssl/cert.pem", "pki/tls/certs", "pki/ca-trust", "gitconfig"),
)
DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom")
INSTALLATION = ("bin", "lib", "lib64", "libexec", "pyvenv.cfg")
HARMLESS_VARIABLES = re.compile(r"LANG|LC_\w+|TZ|OPENBLAS_\w+|OMP_NUM_THREADS|LD_LIBRARY_PATH")

DENIED_FILE = re.compile(r"permission denied|read-only file system|EACCES|EROFS", re.IGNORECASE)
DENIED_NETWORK = re.compile(
    r"network is unreachable|name resolution|could not resolve|\bENOTFOUND|EAI_AGAIN|ENETUNREACH"
    r"|(connect|urlopen|bind|listen).*(denied|EACCES)|\[Errno 13\] Permission denied$",
    re.IGNORECASE | re.MULTILINE,
)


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
    home: Path | None = None  # a folder of trusted modules, which may be preloaded too

    @property
    def isolation(self) -> str:
        return self.limits.isolation

    def environment(self) -> dict[str, str]:
        names = [
            name
            for name in os.environ
            if name in self.grants.env or HARMLESS_VARIABLES.fullmatch(name)
        ]
        # An HTTP client takes 20 ms to load a bundle of certificates, but reads a folder only on
        # demand. A job with no network never needs one.
        is_offline = self.isolation == "full" and not self.grants.network
        defaults = {"SSL_CERT_DIR": "/etc/ssl/certs"} if is_offline else {}
        return {
            **defaults,
            **{name: os.environ[name] for name in names},
            "PATH": self.search_path(),
            "PYTHONDONTWRITEBYTECODE": "1",
            "PYTHONUTF8": "1",
            "PYTHONUSERBASE": site.getuserbase(),  # which a job's own HOME would move
        }

    def search_path(self) -> str:
        return os.pathsep.join([str(self.python.parent), os.environ.get("PATH", os.defpath)])

    def readable(self, interpreter: Iterable[Path]) -> list[Path]:
        implied = [*map(Path, SYSTEM), *interpreter, *self.packages, *self._named_by_command()]
        implied += [path for pattern in ETC for path in Path("/etc").glob(pattern)]
        granted = _without(self.grants.read, self.hidden)
        return _outermost([*_without(implied, [*self.hidden, *self.private]), *granted])

    def writable(self) -> list[Path]:
        return _outermost(_without(self.grants.write, self.hidden))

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

    def explain_denial(self, log: str) -> str:
        table = f"[{self.table}]"
        withheld = os.environ.keys() - self.environment().keys()
        for name in re.findall(r"\b[A-Z][A-Z0-9]*(?:_[A-Z0-9]+)+\b|(?<=KeyError: ')\w+", log):
            if name in withheld and not name.startswith("OPENAI_") and name not in KEY_VARIABLES:
                return f'The sandbox hides ${name}. To grant it: {table} env = ["{name}"]'
        if self.isolation == "off":
            return ""
        if DENIED_NETWORK.search(log) and not self.grants.network:
            return f"The sandbox blocks the network. To grant it: {table} network = true"
        for line in reversed([line for line in log.splitlines() if DENIED_FILE.search(line)]):
            paths = re.findall(r"(?<![\w<>.])/[^\s'\":]+", line)
            if not paths:
                return (
                    "The checkout is read-only. Write under $TMPDIR, which each run has to itself."
                )
            path = Path(paths[-1])
            if any(path.is_relative_to(hidden) for hidden in self.hidden):
                return "The sandbox hides that path, and no grant can open it."
            grant = "write" if re.search("read-only|EROFS", line, re.I) else "read"
            return f'The sandbox denied that path. To grant it: {table} {grant} = ["{path}"]'
        return ""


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


def host_sockets() -> list[str]:
    """Sockets through which a process could leave its sandbox, such as Docker's."""
    rows = (line.split(None, 7) for line in Path("/proc/net/unix").read_bytes().splitlines())
    return sorted({os.fsdecode(row[7]) for row in rows if row[7:] and row[7].startswith(b"/")})


def _without(paths: Iterable[Path], barred: Sequence[Path]) -> Iterator[Path]:
    """Landlock can only allow, so a folder that holds something barred is allowed in pieces."""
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


def _outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if found.isdisjoint(path.parents))
