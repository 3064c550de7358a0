"""What to build."""

from __future__ import annotations

from typing import Annotated, Literal, Self

from pydantic import BaseModel, Field, NonNegativeInt, PositiveInt, model_validator

from metaopt.cdr.builder.requests import styles
from metaopt.cdr.operators import OPERATORS, Filter, Mapper, find_operator
from metaopt.cdr.rows import CORE_TRACKS, CoreTrack
from metaopt.errors import InputError

Domain = Literal["web", "arxiv", "knowledge_base", "pii"]

# The benchmark's mappers by domain, in the order that its recipes apply them.
DOMAINS: dict[str, list[str]] = {
    domain: [f"{name}_mapper" for name in names.split()]
    for domain, names in {
        "web": """clean_copyright clean_html clean_links extract_tables_from_html fix_unicode
            punctuation_normalization remove_specific_chars remove_words_with_incorrect_substrings
            whitespace_normalization""",
        "arxiv": """clean_copyright expand_macro fix_unicode latex_figure_context_extractor
            punctuation_normalization remove_bibliography remove_comments remove_header""",
        "knowledge_base": "fix_unicode remove_long_words remove_repeat_sentences",
        "pii": """clean_email clean_ip clean_path clean_phone clean_id_card clean_secret
            clean_channel_id clean_jwt clean_pem clean_mac clean_links
            remove_words_with_incorrect_substrings""",
    }.items()
}


class Plan(BaseModel, frozen=True, extra="forbid"):
    tracks: list[CoreTrack] = list(CORE_TRACKS)
    domains: list[Domain] = []  # default: all
    operators: list[str] = []  # naming no mapper or no filter leaves all of that kind
    min_length: Annotated[int, Field(ge=2)] = 2  # mappers in a recipe
    max_length: Annotated[int, Field(ge=2)] | None = None
    min_support: PositiveInt = 5  # documents that a recipe, or a filter's order groups, need
    families: PositiveInt = 6  # of recipes, in each domain
    tasks: PositiveInt | None = None  # rows in all; default: up to 30 documents a family
    styles: Annotated[int, Field(ge=1, le=11)] = 3  # requests a row, in styles chosen by seed
    style_ids: list[str] = []  # exactly these styles instead
    seed: NonNegativeInt = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.max_length and self.max_length < self.min_length:
            raise InputError("--max-length is below --min-length. Raise it.")
        if unknown := [name for name in self.style_ids if name not in styles()]:
            raise InputError(f"no style {unknown[0]!r}. Choose among: {', '.join(styles())}.")
        return self

    def mappers_by_domain(self) -> dict[str, list[str]]:
        """Mappers chosen without a domain make one of their own, in the order given."""
        chosen = [name for name in self._chosen() if isinstance(OPERATORS[name], Mapper)]
        if chosen and not self.domains:
            return {"custom": chosen}
        domains = {
            domain: [name for name in DOMAINS[domain] if name in chosen or not chosen]
            for domain in self.domains or DOMAINS
        }
        for name in chosen:
            if not any(name in names for names in domains.values()):
                raise InputError(f"{name} is in none of the chosen domains. Choose no domain.")
        return domains

    def filters(self) -> list[Filter]:
        every = [operator for operator in OPERATORS.values() if isinstance(operator, Filter)]
        chosen = self._chosen()
        return [f for f in every if f.name in chosen] or [f for f in every if not f.wording]

    def _chosen(self) -> list[str]:
        return [find_operator(name).name for name in dict.fromkeys(self.operators)]
