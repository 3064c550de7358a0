"""Text on its way to a model, the record or a terminal."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from pathlib import Path
from string import Template
from typing import Any

CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
MOST_BRACES = 200  # places in one text at which a JSON object is looked for
MARKER = 40  # characters that a note of what was cut takes itself
SHORTEST_SECRET = 8  # shorter values are placeholders, such as "none", and occur in honest text


def fill(path: Path, /, **values: object) -> str:
    """A prompt file with its $names filled in. The values are never read as templates."""
    return _template(path).substitute(values).strip()


def prompts_beside(module_file: str) -> Callable[..., str]:
    """A function that fills in a named prompt from the `prompts` folder beside a module."""
    folder = Path(module_file).with_name("prompts")
    return lambda name, /, **values: fill(folder / f"{name}.md", **values)


@cache
def _template(path: Path) -> Template:
    return Template(path.read_text(encoding="utf-8"))


def clip(text: str, limit: int) -> str:
    """Keeps both ends, since a cause is usually at one and its effect at the other."""
    if len(text) <= limit + MARKER:
        return text
    half = max(limit // 2, 1)
    return f"{text[:half]}\n[... {len(text) - 2 * half:,} characters left out ...]\n{text[-half:]}"


def is_clipped(text: str) -> bool:
    return " characters left out ...]\n" in text


def passages(text: str, limit: int) -> Iterator[str]:
    """Cut at the last blank line that fits, else at a line break, else at a space."""
    start = 0
    while len(text) - start > limit:
        cuts = (text.rfind(gap, start + limit // 2, start + limit) for gap in ("\n\n", "\n", " "))
        end = next((cut + 1 for cut in cuts if cut >= 0), start + limit)
        yield text[start:end]
        start = end
    yield text[start:]


def printable(text: str) -> str:
    """Escape sequences are shown, not obeyed."""
    return CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def scrub(text: str, secrets: Iterable[str] = ()) -> str:
    """Make text fit to store: no secret, and no lone surrogate, which SQLite and git refuse."""
    for secret in secrets:
        if len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "[redacted]")
    return text if text.isascii() else text.encode(errors="replace").decode()


def objects_in(text: str) -> Iterator[dict[str, Any]]:
    """The outermost JSON objects, whatever prose or fences lie between them."""
    decoder, position = json.JSONDecoder(strict=False), 0
    for _ in range(MOST_BRACES):
        if (start := text.find("{", position)) < 0:
            return
        try:
            found, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError):
            position = start + 1
        else:
            yield found


def json_object_in(text: str) -> dict[str, Any] | None:
    return next(objects_in(text), None)
