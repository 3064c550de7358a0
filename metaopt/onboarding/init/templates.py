"""The ready-made projects in baseline_repo."""

from __future__ import annotations

import tomllib
from itertools import takewhile
from pathlib import Path
from string import Template
from typing import Any

import tomlkit

import metaopt
from metaopt.errors import InputError
from metaopt.git.folders import walk
from metaopt.onboarding.init.draft import CONFIG, NOTES, Draft
from metaopt.registry import FEATURES

DEFAULT_TEMPLATE = "refiner"  # needs no key and no server

# A wheel holds, inside the package, the files that a checkout holds beside it.
_PACKAGE = Path(metaopt.__file__).parent
HOME = _PACKAGE if (_PACKAGE / "baseline_repo").is_dir() else _PACKAGE.parent


def current_models() -> dict[str, str]:
    return tomllib.loads((HOME / "baseline_repo/models.toml").read_text(encoding="utf-8"))


def from_template(name: str) -> Draft:
    agents = {path.name: path for path in (HOME / "baseline_repo").iterdir() if path.is_dir()}
    if name not in agents:
        raise InputError(
            f"--template: there is no {name!r}. The templates are: {', '.join(sorted(agents))}."
        )
    files = {
        path.removeprefix("project/") if path.startswith("project/") else f"agent/{path}": content
        for path, content in _files_in(agents[name]).items()
    }
    if name == DEFAULT_TEMPLATE:
        files |= _default_run()
    files[CONFIG] = Template(files[CONFIG].decode()).safe_substitute(current_models()).encode()
    heading = takewhile(lambda line: line.startswith("#"), files[CONFIG].decode().splitlines())
    steps = "\n".join(line.removeprefix("# ") for line in heading)
    found = {"Template": f"{name}, with the agent's code in agent/"}
    draft = Draft(files, found, [steps] if steps else [])
    feature = FEATURES.get(tomlkit.parse(files[CONFIG]).unwrap()["fitness"]["kind"])
    if feature and feature.first_command:
        draft.next_command = feature.first_command
    return draft


def _default_run() -> dict[str, bytes]:
    """The checkout's own project, whose config and tasks stand apart from its agent."""
    text = (HOME / CONFIG).read_text(encoding="utf-8")
    config: Any = tomlkit.parse(text[text.index("[agent]") :])  # its heading is about the checkout
    tasks = _files_in(HOME / config["tasks"]["file"])
    config["agent"]["repo"], config["tasks"]["file"] = "agent", "tasks"
    return {
        CONFIG: tomlkit.dumps(config).encode(),
        NOTES: (HOME / NOTES).read_bytes(),
        **{f"tasks/{path}": content for path, content in tasks.items()},
    }


def _files_in(folder: Path) -> dict[str, bytes]:
    return {path: (folder / path).read_bytes() for path in sorted(walk(folder))}
