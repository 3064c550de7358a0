"""Replacing quoted text, when the quote is a little off."""

from __future__ import annotations

from metaopt.editing.rules import Refused

BOM = "\ufeff"


def in_style_of(original: str, text: str) -> str:
    """Models write LF; a file keeps the line ends that it has."""
    text = text.replace("\r\n", "\n")
    return text.replace("\n", "\r\n") if 2 * original.count("\r\n") > original.count("\n") else text


def rewrite(original: str, text: str) -> str:
    return BOM * original.startswith(BOM) + in_style_of(original, text.removeprefix(BOM))


def replace_once(text: str, old: str, new: str) -> str:
    """An exact match, or else one that differs only in whitespace. It must be the only one."""
    if not old.strip():
        raise Refused("`old` is empty. Quote the text to replace.")
    old, new = in_style_of(text, old), in_style_of(text, new)
    if old in text:
        _require_unique(text.count(old))
        return text.replace(old, new)
    places = [index for index, character in enumerate(text) if not character.isspace()]
    dense, wanted = "".join(text.split()), "".join(old.split())
    if wanted not in dense:
        raise Refused(f"`old` is not in the file. Quote it exactly.{_nearest(text, old)}")
    _require_unique(dense.count(wanted))
    first = dense.index(wanted)
    start, end = places[first], places[first + len(wanted) - 1] + 1
    # The match has no whitespace at its ends, so the replacement sheds what the quote had there.
    new = new.removeprefix(old[: len(old) - len(old.lstrip())]).removesuffix(
        old[len(old.rstrip()) :]
    )
    return text[:start] + _reindent(new, old, text[start:end]) + text[end:]


def _require_unique(count: int) -> None:
    if count > 1:
        raise Refused(
            f"`old` matches {count} places. Quote more of the lines around the one meant."
        )


def _reindent(new: str, old: str, matched: str) -> str:
    """When the quote's lines were all shifted, so were the replacement's."""
    quoted, real = (
        [line for line in t.strip().splitlines()[1:] if line.strip()] for t in (old, matched)
    )
    shifts = {_indent(b) - _indent(a) for a, b in zip(quoted, real, strict=False)}
    if len(shifts) != 1 or len(quoted) != len(real) or not (shift := shifts.pop()):
        return new
    first, *rest = new.split("\n")
    moved = (
        " " * max(_indent(line) + shift, 0) + line.lstrip(" ") if line.strip() else line
        for line in rest
    )
    return "\n".join([first, *moved])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def _nearest(text: str, old: str) -> str:
    from rapidfuzz.fuzz import partial_ratio_alignment

    found = partial_ratio_alignment(old[:400], text[:200_000], score_cutoff=60)
    if not found:
        return ""
    start = text.rfind("\n", 0, found.dest_start) + 1
    end = text.find("\n", found.dest_end)
    return f" The nearest text is:\n{text[start : end if end >= 0 else None][:1500]}"
