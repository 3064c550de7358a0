"""A first call to the analyzer's and the editor's models, before a run pays for anything."""

from __future__ import annotations

from metaopt.editing.abilities import Abilities, ask_for_a_tool_call
from metaopt.editing.analyzer import BOTH_ROLES
from metaopt.errors import InputError, RequestRejected
from metaopt.gateway import Caller, Gateway
from metaopt.run.least_budget import editing_roles
from metaopt.run.project import Project

TRIES = 2  # One bad reply proves nothing.


async def try_own_models(project: Project, gateway: Gateway) -> list[str]:
    """Raises for a wrong key or name, and gives a warning for each model that calls no tools."""
    warnings = []
    for role in filter(None, dict.fromkeys(editing_roles(project))):
        model, caller = project.config.models[role], Caller(gateway, role)
        if Abilities.of(role, model).may_use_tools:
            if not (fault := await _tool_fault(caller, role)):
                continue
            warnings.append(
                f"models.{role} {fault}. Without tools, the analyzer and the editor cannot read"
                " files or try edits. Fix the server or `api`, or accept it with `tools = false`."
            )
        try:
            if not model.local:
                await caller.chat(role, [{"role": "user", "content": "Reply: OK"}])
        except RequestRejected as refusal:
            raise InputError(
                f"{project.file}: models.{role}: the model refuses requests: {refusal}"
            ) from None
    return warnings


async def _tool_fault(caller: Caller, role: str) -> str | None:
    tools = [tool.declaration() for tool in BOTH_ROLES]
    for _ in range(TRIES):
        try:
            if (await ask_for_a_tool_call(caller, role, tools)).message.get("tool_calls"):
                return None
            fault = "made no tool call when it was asked for one"
        except RequestRejected as refusal:
            fault = f"refuses tools ({refusal})"
    return fault
