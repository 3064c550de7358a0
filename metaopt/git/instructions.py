"""The files of a repo that coding agents read."""

from __future__ import annotations

INSTRUCTIONS = ("AGENTS.md", "CLAUDE.md", "GEMINI.md", "SKILL.md")
AGENTS_OWN = (".claude", ".agents", ".codex", ".gemini")


def is_instruction(path: str) -> bool:
    parts = path.split("/")
    return parts[-1] in INSTRUCTIONS or parts[0] in AGENTS_OWN
