"""The ways in which an agent in JavaScript or shell might be started."""

from __future__ import annotations

import json
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from metaopt.onboarding.init.start import ARGUMENT, Start, name_score, script
from metaopt.onboarding.init.survey import NODE, Survey

NODE_FUNCTION = re.compile(
    r"^(export )?(?:async function (\w+) ?|const (\w+) = async ?)\((\w+)(?:, *\w+ *=[^)]*)?\)",
    re.MULTILINE,
)
NODE_CALL = (
    'import fs from "node:fs"; const m = await import({path});'
    ' const a = await (m.{name} ?? m.default.{name})(fs.readFileSync(0, "utf8"));'
    ' console.log(typeof a == "string" ? a : JSON.stringify(a))'
)
SHELL_ARGUMENT = re.compile(r"\$\{?[1*@]")


def other_starts(survey: Survey) -> list[Start]:
    return [*_node_scripts(survey), *_node_functions(survey), *_shell_scripts(survey)]


def _node_scripts(survey: Survey) -> Iterator[Start]:
    """The scripts of package.json, started directly, since npm adds lines to the output."""
    commands: dict[str, list[str]] = {}
    manifest = survey.read("package.json")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for command in reversed(json.loads(manifest)["scripts"].values()):
            # The .env file is not in checkouts, and node stops when it is told to read one.
            words = [w for w in command.split() if not w.startswith(("--env-file", "--watch"))]
            if words and words[0] in ("node", "tsx", "ts-node", "bun") and "&&" not in words:
                commands[words[-1].removeprefix("./")] = words
    for path, text in survey.sources.items():
        reads_stdin = re.search(r"process\.stdin|readFileSync\((0|.\/dev\/stdin)", text)
        if path.endswith(NODE) and (reads_stdin or "process.argv" in text):
            program, *rest = commands.get(path, ["tsx" if path.endswith("ts") else "node", path])
            installed = f"node_modules/.bin/{program}"
            program = installed if (survey.root / installed).exists() else program
            passing = "" if reads_stdin else f" {ARGUMENT}"
            yield script(2 if path in manifest else 0, [program, *rest], passing, path)


def _node_functions(survey: Survey) -> Iterator[Start]:
    """The functions that are exported and async, as whatever calls a model is."""
    for path, text in survey.sources.items():
        if not path.endswith((".js", ".mjs", ".cjs")):
            continue
        listed = " ".join(re.findall(r"export \{[^}]*|exports(?:\.\w+| = \{[^}]*)", text))
        for exported, function, constant, parameter in NODE_FUNCTION.findall(text):
            name = function or constant
            if exported or name in re.findall(r"\w+", listed):
                code = NODE_CALL.format(path=json.dumps(f"./{path}"), name=name)
                command = shlex.join(["node", "--input-type=module", "-e", code])
                evidence = f"{path} exports the function {name}({parameter})"
                yield Start(name_score(name, parameter) - 4, "command", command, path, evidence)


def _shell_scripts(survey: Survey) -> Iterator[Start]:
    for path, text in survey.callers.items():
        if path.endswith(".sh"):
            on_stdin = "$(cat)" in text or not SHELL_ARGUMENT.search(text)
            yield script(-2, ["bash", path], "" if on_stdin else f" {ARGUMENT}", path)
