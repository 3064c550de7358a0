"""The schema of metaopt.toml. A typo is an error that names the key and the fix."""

from __future__ import annotations

import difflib
import os
import re
import shlex
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_serializer,
    field_validator,
    model_validator,
)

from metaopt.errors import InputError


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    root = info.context["root"] if info.context else Path.cwd()
    return Path(os.path.normpath(root / path.expanduser()))


ProjectPath = Annotated[Path, Field(strict=False), AfterValidator(_beside_config)]
Entry = Annotated[str, Field(pattern=r"^[\w./-]+:(\w+\(\)\.)?[\w.]+$")]
SCRIPT = re.compile(r"(?<!\S)[\w.][\w./-]{0,200}\.(py|sh|[cm]?js|ts|rb|pl)(?!\S)")
Share = Annotated[float, Field(ge=0, le=1)]
# What a column is for.
Role = Literal["input", "expected", "id", "split", "group", "files", "choices", "messages"]
SEVERAL = "all"  # the kind of fitness that `[[fitness]]` makes


def entry_module(entry: str) -> str:
    """The dotted name of the module, which an entry may give as a path."""
    return entry.partition(":")[0].removesuffix(".py").replace("/", ".")


class Section(BaseModel, frozen=True, extra="forbid", strict=True, allow_inf_nan=False):
    """One table of the config."""


class Grants(Section, frozen=True):
    """What a sandboxed process may reach beyond its checkout, scratch folder and gateway."""

    read: list[ProjectPath] = []
    write: list[ProjectPath] = []
    env: list[str] = []
    network: bool = False


class AgentConfig(Grants, frozen=True):
    repo: ProjectPath | None = None
    command: str | None = None
    entry: Entry | None = None
    build: str | None = (
        None  # a command that runs in each candidate's checkout, before its rollouts
    )
    build_timeout: PositiveFloat = 900
    python: ProjectPath | None = None
    editable: list[str] = ["**"]
    examples: str | None = None  # a JSONL file in the repo, for worked examples
    keep: list[str] = []  # files that stay in checkouts though they seem to quote held-out tasks
    overlay: list[str] | None = None  # files to lay over a workspace; default: by the repo's kind
    timeout: PositiveFloat = 300
    repeatable: bool = False
    max_calls: PositiveInt = 100
    max_tokens: PositiveInt = 1_000_000

    @model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        if self.command and self.entry:
            raise ValueError("give `command` or `entry`, not both")
        return self


class TasksConfig(Section, frozen=True):
    file: ProjectPath | None = None
    train: ProjectPath | None = None
    val: ProjectPath | None = None
    test: ProjectPath | None = None
    columns: dict[Role, str | list[str]] = {}
    choice_by: Literal["label", "text", "index from 0", "index from 1"] | None = None
    val_share: Share = 0.3
    test_share: Share = 0.3

    @property
    def paths(self) -> list[Path]:
        return [path for path in (self.file, self.train, self.val, self.test) if path]


class FitnessConfig(Section, frozen=True, extra="allow"):
    """The other keys belong to the kind, which checks them."""

    kind: str = "exact"

    @property
    def tables(self) -> list[FitnessConfig]:
        """Each table of `[[fitness]]`, without the keys of FitnessPart, or else this one."""
        return [part.table for part in self.parts] or [self]

    @property
    def parts(self) -> list[FitnessPart]:
        listed = (self.model_extra or {}).get("listed", []) if self.kind == SEVERAL else []
        return [FitnessPart.model_validate(table) for table in listed]


class FitnessPart(Section, frozen=True, extra="allow"):
    """One table of `[[fitness]]`."""

    kind: str = "exact"
    weight: NonNegativeFloat = 1.0  # in the score; a pass takes every part, whatever its weight
    name: Annotated[str, Field(min_length=1)] | None = None  # default: the kind

    @property
    def table(self) -> FitnessConfig:
        return FitnessConfig(kind=self.kind, **self.model_extra or {})


_PARTS = TypeAdapter(list[FitnessPart])


class ObjectiveConfig(Section, frozen=True):
    maximize: Literal["pass_rate", "score"] | None = None  # default: pass_rate, unless it is blind
    minimize: Literal["dollars", "tokens", "seconds"] | None = None
    tolerance: Annotated[float, Field(ge=0, lt=1)] = 0.02
    must_pass: Annotated[str, Field(min_length=1)] | None = None  # a task column
    candidate_model: str | None = None  # a [models] table, in place of `default`

    @model_validator(mode="after")
    def _only_with_minimize(self) -> Self:
        stated = sorted(self.model_fields_set & {"tolerance", "candidate_model"})
        if stated and not self.minimize:
            raise ValueError(f'`{stated[0]}` needs `minimize`: "dollars", "tokens" or "seconds".')
        return self


class Price(Section, frozen=True):
    """Dollars per million tokens."""

    input: NonNegativeFloat
    output: NonNegativeFloat
    cached_input: NonNegativeFloat | None = None


# By `api`: how the vendor's models are named, and where it serves them.
VENDOR_ADDRESSES = {
    "anthropic": ("claude-", "https://api.anthropic.com"),
    "gemini": ("gemini-", "https://generativelanguage.googleapis.com"),
}


class ModelConfig(Section, frozen=True):
    name: str
    api: Literal["chat", "responses", "anthropic", "gemini"] | None = None  # default: by address
    base_url: Annotated[str, Field(pattern=r"^https?://")] = "https://api.openai.com/v1"
    api_key_env: str | None = None  # default: the vendor's usual variable, for its own address only
    headers: dict[str, str] = {}  # A value may name environment variables, as ${NAME}.
    local: bool = False  # `name` is a Hugging Face model that metaopt downloads and serves
    price: Price | None = None
    context: PositiveInt | None = None  # tokens; learned from the first overflow when not given
    tools: bool | None = None  # whether it can call tools; learned when not given
    concurrency: PositiveInt | None = None
    timeout: PositiveFloat = 600  # seconds for one whole reply
    patience: PositiveFloat = 1800  # seconds of outage before the run stops
    family: str | None = None  # the vendor, to keep judges apart from students
    params: dict[str, Any] = {}  # request fields that override the caller's

    @model_validator(mode="before")
    @classmethod
    def _vendors_address(cls, table: Any) -> Any:
        """With no address, a model of Anthropic's or Google's is asked for at its vendor."""
        if isinstance(table, dict) and "base_url" not in table and not table.get("local"):
            for api, (prefix, address) in VENDOR_ADDRESSES.items():
                by_name = not table.get("api") and str(table.get("name")).startswith(prefix)
                if by_name or table.get("api") == api:
                    return table | {"base_url": address}
        return table

    @field_validator("headers")
    @classmethod
    def _valid_in_http(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w.-]+", name, re.ASCII):
                raise ValueError(f"{name!r} is not a header's name.")
            if not (value.isascii() and value.isprintable()):
                raise ValueError(f"the value of {name} should be one line of ASCII.")
        return {name: value.strip() for name, value in headers.items()}

    @field_serializer("headers", when_used="json")
    def _without_values(self, headers: dict[str, str]) -> dict[str, str]:
        """A value may be a secret, and the config is kept with the run."""
        return dict.fromkeys(headers, "[redacted]")

    @field_validator("api_key_env")
    @classmethod
    def _a_name_and_not_a_key(cls, name: str | None) -> str | None:
        if name and not name.isidentifier():
            raise ValueError("should be the name of the variable that holds the key, not the key.")
        return name

    @field_validator("name")
    @classmethod
    def _weights_beside_config(cls, name: str, info: ValidationInfo) -> str:
        weights = _beside_config(Path(name), info) if name.endswith(".gguf") else None
        return str(weights) if weights and weights.is_file() else name


class EditorConfig(Grants, frozen=True):
    command: str | None = None
    notes: ProjectPath | None = None  # default: notes.md beside the config
    timeout: PositiveFloat = 1800
    max_turns: PositiveInt = 30
    max_growth: PositiveInt = 32_000  # bytes that a candidate may add to the baseline
    max_chars: dict[str, PositiveInt] = {}  # that each file may hold, by pattern
    mutations: list[Literal["code", "examples"]] = ["code", "examples"]


class SearchConfig(Section, frozen=True):
    strategy: Literal["pooled", "published"] = "pooled"
    temperature: PositiveFloat = 0.1
    workers: PositiveInt = 16
    iterations: PositiveInt | None = None  # in flight; default: enough to keep the workers busy
    batch: PositiveInt = 8
    seed: NonNegativeInt = 0
    ray: str | None = None  # where rollouts run, if not in this machine's own sandbox
    resources: dict[str, NonNegativeFloat] = {}  # of one rollout on Ray, by Ray's names
    patience: PositiveFloat = 1800  # seconds with no Ray worker before the run stops

    @field_validator("ray")
    @classmethod
    def _names_a_cluster(cls, ray: str | None) -> str | None:
        if ray not in (None, "local", "auto") and not str(ray).rpartition(":")[2].isdecimal():
            raise ValueError(f'should be "local", "auto" or the head\'s "HOST:PORT", not {ray!r}.')
        return ray


class SandboxConfig(Section, frozen=True):
    isolation: Literal["full", "files", "off"] | None = None  # default: the strongest that works
    backend: Literal["podman", "docker"] | None = None  # default: this machine's own sandbox
    image: str | None = None  # for that back end; default: this machine's system folders
    memory_mb: PositiveInt = 4096
    processes: PositiveInt = 128
    output_mb: PositiveFloat = 16
    disk_mb: PositiveInt = 2048

    @model_validator(mode="after")
    def _image_needs_a_back_end(self) -> Self:
        if self.image and not self.backend:
            raise ValueError('`image` needs `backend = "podman"` or `"docker"`.')
        return self


class BudgetConfig(Section, frozen=True):
    hours: PositiveFloat | None = None
    dollars: Annotated[float, Field(gt=0, allow_inf_nan=True)] | None = None  # inf: no cap
    rollouts: PositiveInt | None = None
    edits: NonNegativeInt | None = None


class Config(Section, frozen=True):
    agent: AgentConfig = AgentConfig()
    tasks: TasksConfig = TasksConfig()
    fitness: FitnessConfig = Field(FitnessConfig(), validate_default=True)
    objective: ObjectiveConfig = ObjectiveConfig()
    models: dict[str, ModelConfig] = {}
    editor: EditorConfig = EditorConfig()
    search: SearchConfig = SearchConfig()
    sandbox: SandboxConfig = SandboxConfig()
    budget: BudgetConfig = BudgetConfig()

    @field_validator("fitness", mode="before")
    @classmethod
    def _several_as_one(cls, given: Any) -> Any:
        if not isinstance(given, list):
            return given
        if not (parts := _PARTS.validate_python(given)):
            raise ValueError("the list is empty. Add a table with a `kind`.")
        return {"kind": SEVERAL, "listed": given} if len(parts) > 1 else parts[0].table

    @field_validator("fitness")
    @classmethod
    def _tests_grade_folders(cls, fitness: FitnessConfig, info: ValidationInfo) -> FitnessConfig:
        paths = info.data["tasks"].paths if "tasks" in info.data else []
        if "kind" not in fitness.model_fields_set and paths and all(map(Path.is_dir, paths)):
            return fitness.model_copy(update={"kind": "tests"})
        return fitness

    @field_validator("editor")
    @classmethod
    def _script_outside_the_repo(cls, editor: EditorConfig, info: ValidationInfo) -> EditorConfig:
        """The command starts in a checkout, from which no relative path leads to such a script."""
        repo = info.data["agent"].repo if "agent" in info.data else None

        def locate(word: re.Match[str]) -> str:
            places = [repo / word[0]] if repo else []
            found = [
                p.resolve() for p in (*places, _beside_config(Path(word[0]), info)) if p.is_file()
            ]
            outside = found and not (repo and found[0].is_relative_to(repo.resolve()))
            return shlex.quote(str(found[0])) if outside else word[0]

        command = editor.command and SCRIPT.sub(locate, editor.command)
        return (
            editor.model_copy(update={"command": command}) if command != editor.command else editor
        )


S = TypeVar("S", bound=BaseModel)


def read_config(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(f"{path}: no such file. `metaopt init` writes one.") from None
    except (OSError, ValueError) as error:
        raise InputError(f"{path}: {error}") from None


def load_config(path: Path) -> Config:
    return parse(Config, read_config(path), path)


def load_config_of_kind(path: Path, kind: str, template: str) -> Config:
    """For a command that serves one kind of fitness."""
    config = load_config(path)
    if kind not in (kinds := [table.kind for table in config.fitness.tables]):
        raise InputError(
            f'{path}: fitness.kind: this command needs `kind = "{kind}"` under [fitness], not'
            f" {' and '.join(map(repr, kinds))}. `metaopt init --template {template}` writes such"
            " a project."
        )
    return config


def parse(schema: type[S], values: Mapping[str, Any], file: Path, *table: str) -> S:
    """Check `values`, which stand under `table` in `file`."""
    try:
        return schema.model_validate(values, context={"root": file.absolute().parent})
    except ValidationError as error:
        lines = [
            f"{file}: {'.'.join(map(str, (*table, *fault['loc'])))}: {_explain(schema, fault)}"
            for fault in error.errors()
        ]
        raise InputError("\n".join(lines)) from None


def _explain(schema: type[BaseModel], fault: Mapping[str, Any]) -> str:
    match fault["type"]:
        case "extra_forbidden":
            known = _keys_at(schema, fault["loc"][:-1])
            if close := difflib.get_close_matches(fault["loc"][-1].lower(), known, n=1):
                return f"unknown key. Did you mean `{close[0]}`?"
            return f"unknown key. The keys here are: {', '.join(known)}."
        case "missing":
            return "missing. Add this key."
        case "value_error":
            return str(fault["ctx"]["error"])
        case "model_type":
            return f"should be a table, not {fault['input']!r}."
        case "string_pattern_mismatch" if fault["loc"][-1] == "entry":
            return f'should look like "module:function", not {fault["input"]!r}.'
    return f"{fault['msg'].removeprefix('Input ')}, not {fault['input']!r}."


def _keys_at(schema: type[BaseModel], location: tuple[str, ...]) -> list[str]:
    for key in location:
        if field := schema.model_fields.get(key):
            options = (field.annotation, *get_args(field.annotation))
            schema = next(o for o in options if isinstance(o, type) and issubclass(o, BaseModel))
    return [field.alias or name for name, field in schema.model_fields.items()]
