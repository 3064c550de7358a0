"""All that a node is told about a project."""

from __future__ import annotations

import os
import shutil
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Self

from metaopt.config import AgentConfig
from metaopt.errors import InputError
from metaopt.sandbox import Policy, find_python
from metaopt.sandbox.access import absolute_files, command_words

GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")  # Ray sets them for a worker


@dataclass(frozen=True)
class Setup:
    config: AgentConfig
    policy: Policy  # the driver's
    baseline: str
    variables: dict[str, str]  # the granted ones
    needs: list[str]  # paths and programs that the driver has, and that are not in the tree
    version: str

    @classmethod
    def on_driver(cls, config: AgentConfig, policy: Policy, baseline: str) -> Self:
        variables = {name: os.environ[name] for name in policy.grants.env if name in os.environ}
        packages = [p for p in policy.packages if not (config.python and "venv" in p.name)]
        paths = [*config.read, *config.write, *packages, *filter(None, [config.python])]
        words = command_words(config.command or "")
        programs = [word for word in words[:1] if "/" not in word and _has(policy, word)]
        needs = [*map(str, paths), *absolute_files(words), *programs]
        return cls(config, policy, baseline, variables, needs, version("metaopt"))

    def policy_on_node(self, ray_folder: Path) -> Policy:
        """A node that lacks something is refused, since its rollouts would pass for failures."""
        if (own := version("metaopt")) != self.version:
            raise InputError(f"it has metaopt {own}. Install {self.version}, as on the driver.")
        for name, value in self.variables.items():
            os.environ.setdefault(name, value)
        token = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
        granted = [*self.policy.grants.env, *GPU_VARIABLES]
        policy = replace(
            self.policy,
            python=find_python(self.config.python, self.config.repo),
            grants=self.config.model_copy(update={"env": granted}),
            hidden=[*self.policy.hidden, ray_folder, token],
        )
        if missing := [need for need in self.needs if not _has(policy, need)]:
            raise InputError(
                f"it lacks {', '.join(missing)}, which the agent has on the driver. Only the"
                " repo's files travel, so install the rest on every node, at the same path."
            )
        return policy


def _has(policy: Policy, need: str) -> bool:
    if need.startswith("/"):
        return Path(need).exists()
    return bool(shutil.which(need, path=policy.search_path()))
