"""Makes this machine's programs run in any image, with this machine's libraries.

Each gets a script that starts it through the host's own loader. Nothing is set in the environment,
so the commands that an agent runs still get the image's programs and libraries.
"""

from __future__ import annotations

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from metaopt.errors import InputError
from metaopt.sandbox.access import INSTALLATION, Policy
from metaopt.sandbox.inside.supervisor import OWN, TOOLS

HOST = f"{OWN}/host"  # under which the host's readable folders are shown
BIN = f"{TOOLS}/bin"
PYTHON = re.compile(r"python[\d.]*")
SYSTEM_PROGRAMS = ("/bin/", "/usr/bin/", "/sbin/", "/usr/sbin/")
# A word where the shell expects a program, or else a quotation, inside which none is looked for.
PROGRAM = re.compile(
    r"""(?P<lead>(?:^|[;&|(\n])\s*(?:(?:\w+=(?:"[^"]*"|'[^']*'|[^\s;&|"'])*|exec|env|nice|then|do"""
    r"""|else|timeout\s+\S+)\s+)*)(?P<word>(?:"[^"]*"|'[^']*'|[^\s;&|()<>"'])+)"""
    r"""|"(?:\\.|[^"\\])*"|'[^']*'"""
)
FACTS = (
    "import json, sys; print(json.dumps([sys.prefix, sys.base_prefix, sys.path[1:],"
    " 'python%d.%d' % sys.version_info[:2]]))"
)


class Programs:
    def __init__(self, policy: Policy, folder: Path) -> None:
        """The scripts are written in `folder`, which a container shows at TOOLS."""
        self.folder, self._policy = folder, policy
        self._scripts: dict[Path, str] = {}
        # What the programs need to read. The supervisor runs on metaopt's own interpreter.
        self.needs = [Path(sys.base_prefix, part) for part in INSTALLATION]
        self.python_path: list[Path] = []
        self.python = self._script(policy.python)
        for name in ("python", "python3"):
            self._name(name, self.python)
        self.lend("node")

    def lend(self, command: str) -> str:
        """The command, with each of the agent's own programs replaced by its script."""

        def lent(found: re.Match[str]) -> str:
            program = found["word"] and self._find(found["word"])
            if not program:
                return found[0]
            self._name(program.name, script := self._script(program))
            return found["lead"] + script

        return PROGRAM.sub(lent, command)

    def _find(self, word: str) -> Path | None:
        """The host's program, unless it is one of the system's tools, which are the image's."""
        word = re.sub(r"^(\$\{?METAOPT_AGENT\}?|\.)/", "", re.sub("[\"']", "", word))
        for package in self._policy.packages:
            if word.startswith(f"{package.name}/"):
                word = str(package.parent / word)
        if "/" in word and not word.startswith("/"):
            return None
        if not (found := shutil.which(word, path=self._policy.search_path())):
            return None
        program = Path(found)
        is_interpreter = PYTHON.fullmatch(program.name) or program.name == "node"
        is_system = str(program.resolve()).startswith(SYSTEM_PROGRAMS)
        return program if is_interpreter or not is_system else None

    def _name(self, name: str, script: str) -> None:
        """Puts a script on the end of PATH, for an image that has no such program."""
        link = self.folder / "bin" / name
        link.parent.mkdir(parents=True, exist_ok=True)
        if not link.is_symlink():
            link.symlink_to(script)

    def _script(self, program: Path) -> str:
        if program not in self._scripts:
            home = self.folder / str(len(self._scripts))
            file = home / "bin" / re.sub(r"[^\w.-]", "_", program.name)
            file.parent.mkdir(parents=True, exist_ok=True)
            self._scripts[program] = self._shown(file)
            words = self._python(program, file) if PYTHON.fullmatch(program.name) else None
            file.write_text(f'#!/bin/sh\nexec {shlex.join(words or self._words(program))} "$@"\n')
            file.chmod(0o755)
        return self._scripts[program]

    def _words(self, program: Path) -> list[str]:
        real = program.resolve()
        self.needs += [real, *(p.parent for p in real.parents if p.parent.name == "node_modules")]
        with real.open("rb") as file:
            first = file.readline(500)
        if not first.startswith(b"#!"):
            return [*loader(real), on_host(real)]
        interpreter, *options = os.fsdecode(first[2:]).split()
        if interpreter.endswith("/env"):
            interpreter, *options = (word for word in options if word != "-S")
        # pip starts a script through the shell where its interpreter's path is long or has spaces.
        if interpreter == "/bin/sh" and b"'''exec'" in real.read_bytes()[:500]:
            interpreter = str(real.with_name("python"))
        found = self._find(interpreter)
        return [self._script(found) if found else interpreter, *options, on_host(real)]

    def _python(self, program: Path, script: Path) -> list[str]:
        """Builds a virtual environment around the script, which has the program's packages."""
        asked = subprocess.run(
            [program, "-c", FACTS], capture_output=True, env=self._policy.environment(), cwd="/"
        )
        if asked.returncode:
            raise InputError(f"{program} could not start: {os.fsdecode(asked.stderr)[-1000:]}")
        prefix, base, path, version = json.loads(asked.stdout.splitlines()[-1])
        self.python_path = self.python_path or list(map(Path, path))
        packages = [Path(entry) for entry in path if "-packages" in entry]
        self.needs += [*packages, *(Path(top, p) for top in (prefix, base) for p in INSTALLATION)]
        home, real = script.parents[1], program.resolve()
        settings = f"home = {on_host(real.parent)}\ninclude-system-site-packages = false\n"
        (home / "pyvenv.cfg").write_text(settings)
        (site := home / "lib" / version / "site-packages").mkdir(parents=True)
        steps = [f"import site, sys; sys.executable = {self._shown(script)!r}"]
        steps += [f"site.addsitedir({on_host(folder)!r})" for folder in packages]
        (site / "host.pth").write_text("; ".join(steps) + "\n")
        (link := script.with_name("interpreter")).symlink_to(on_host(real))
        return [*loader(real, Path(base, "lib")), self._shown(link), "-X", "utf8"]

    def _shown(self, path: Path) -> str:
        return f"{TOOLS}/{path.relative_to(self.folder)}"


def on_host(path: Path) -> str:
    return f"{HOST}{path.resolve()}"


@cache
def loader(program: Path, *first: Path) -> list[str]:
    """The words that start a program with the host's libraries. A static one needs none."""
    listed = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    if not (found := re.search(r"^\s*(/\S*/ld[-\w.]*\.so\S*) \(", listed, re.MULTILINE)):
        return []
    folders = [*first, *(Path(path).parent for path in re.findall(r"=> (/.*) \(", listed))]
    return [on_host(Path(found[1])), "--library-path", _joined([*folders, Path("/usr/local/lib")])]


def _joined(folders: Iterable[Path]) -> str:
    return ":".join(dict.fromkeys(map(on_host, folders)))
