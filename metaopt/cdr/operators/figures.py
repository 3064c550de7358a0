"""The mapper that turns LaTeX source into a list of its figures and what cites them."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from metaopt.cdr.operators.patterns import Allowance
from metaopt.cdr.operators.registry import register_mapper
from metaopt.cdr.operators.texscan import TexSource

_NOT_PROSE = (
    r"(?:figure|table|tabular|equation|align|alignat|gather|multline|flalign|algorithm)\*?"
    "|wrapfigure|lstlisting|verbatim|minted"
)
_CAPTIONS = (r"caption\*?", "subcaption", r"captionof\{figure\}")
_SUBFIGURE = "subfigure|subfloat"
_ARGUMENTS = re.compile(r"\A(?:\[[^\]]*\])*(?:\{[^}]*\})*")
_REFER = r"\\(?:ref|cref|Cref|autoref)\{"
_CITATION = re.compile(rf"{_REFER}((?:(?!{_REFER})[^}}])*+)\}}")
_MOST_COMMAS = 8  # a label with more is found only where it is cited alone


class Figure(NamedTuple):
    label: str
    caption: str
    images: list[str]
    parent: Figure | None = None


@register_mapper("latex_figure_context_extractor_mapper")
def extract_figures(
    text: str,
    output_mode: Literal["text"] = "text",
    text_output_format: Literal["figure_context_blocks_v1"] = "figure_context_blocks_v1",
) -> str:
    source = TexSource(text)
    figures = [
        figure
        for environment in source.environments(r"figure\*?|wrapfigure")
        for figure in _figures(TexSource(environment.body))
        if figure.images
    ]
    if not figures:
        return text
    labels = {each.label for figure in figures for each in (figure, figure.parent) if each}
    citing = _citing_paragraphs(source, labels - {""})
    distinct = cache(lambda label: dict.fromkeys(citing[label]))
    allowance = Allowance(text, "many figures repeat the same long text")
    blocks = []
    for number, figure in enumerate(figures, 1):
        paragraphs = citing[figure.label]
        if figure.parent:
            paragraphs = list(distinct(figure.parent.label) | distinct(figure.label))
        blocks.append(_block(number, figure, paragraphs))
        allowance.spend(len(blocks[-1]))
    return "\n\n".join(blocks)


def _figures(source: TexSource) -> Iterator[Figure]:
    environments = list(source.environments("subfigure"))
    commands = [
        *source.commands(_SUBFIGURE, "must"),
        *source.commands(rf"(?:{_SUBFIGURE})\s*", "none"),
    ]
    if environments or commands:
        parent = _figure(TexSource(source.without(environments + commands)))
        children = [_figure(TexSource(found.body)) for found in environments]
        children += [
            _figure(TexSource(c.body))._replace(caption=c.option.strip()) for c in commands
        ]
        for child in children:
            yield child._replace(parent=parent)
    elif len(minipages := list(source.environments("minipage"))) > 1:
        for minipage in minipages:
            content = TexSource(_ARGUMENTS.sub("", minipage.body))
            if not any(content.commands(r"captionof\{table\}")):
                yield _figure(content)
    else:
        yield _figure(source)


def _figure(source: TexSource) -> Figure:
    labels = (found.body for found in source.commands("label", "none", nested=False))
    captions = (found.body for name in _CAPTIONS for found in source.commands(name))
    images = [found.body.strip() for found in source.commands("includegraphics", nested=False)]
    return Figure(next(labels, "").strip(), next(captions, "").strip(), images)


def _citing_paragraphs(source: TexSource, labels: set[str]) -> dict[str, list[str]]:
    citing = defaultdict(list)
    commas = {count for label in labels if (count := label.count(",")) <= _MOST_COMMAS}
    for paragraph in source.without(source.environments(_NOT_PROSE)).split("\n\n"):
        cited = {name for names in _CITATION.findall(paragraph) for name in _named(names, commas)}
        trimmed = paragraph.strip()
        for label in cited & labels:
            citing[label].append(trimmed)
    return citing


def _named(names: str, commas: set[int]) -> Iterator[str]:
    """A label that holds commas itself spans several entries of the list."""
    yield names.rstrip()
    entries = names.split(",")
    for count in commas:
        for start in range(len(entries) - count):
            name = ",".join(entries[start : start + count + 1])
            yield name.strip() if start else name.rstrip()


def _block(number: int, figure: Figure, paragraphs: list[str]) -> str:
    lines = [f"Figure {number}", f"Label: {figure.label}", f"Caption: {figure.caption}"]
    if (parent := figure.parent) and (parent.label or parent.caption):
        lines += [f"Parent Label: {parent.label}", f"Parent Caption: {parent.caption}"]
    for heading, entries in (("Images:", figure.images), ("Citing Paragraphs:", paragraphs)):
        lines += [heading, *([f"- {entry}" for entry in entries] or ["-"])]
    return "\n".join(lines)
