"""The ways in which an agent in Python might be started."""

from __future__ import annotations

import ast
import re
import shlex
import tomllib
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from metaopt.onboarding.init.start import (
    ARGUMENT,
    LIKELY_INPUT,
    UNLIKELY_FILE,
    Start,
    name_score,
    script,
)
from metaopt.onboarding.init.survey import Survey

INPUT_TYPE = re.compile(r"(\w+\.)?(str|dict|list|mapping|any)\b", re.IGNORECASE)
DATA_TYPE = re.compile(r"(\w+\.)?(dict|list|mapping)\b", re.IGNORECASE)
GRAPH = (
    "import sys; from {module} import {name};"
    ' print({name}.invoke({{"messages": [("user", sys.stdin.read())]}})["messages"][-1].content)'
)


Function = ast.FunctionDef | ast.AsyncFunctionDef


class AgentFunction(NamedTuple):
    """A function or a method that could be the agent."""

    path: str
    node: Function
    inputs: list[str]  # its parameters
    owner: str = ""  # for a method: an object's name, or a call that makes one


def python_starts(survey: Survey, paths: Iterable[str], columns: Collection[str]) -> list[Start]:
    trees = {path: tree for path in paths if (tree := _parse(survey, path))}
    starts = [*_functions(trees, columns), *_python_scripts(survey, trees)]
    for path, tree in trees.items():
        starts += _framework_objects(path, tree, survey.sources[path])
    return starts


def _parse(survey: Survey, path: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(survey.sources[path])
    return None


def module_of(path: str) -> str:
    stem = PurePosixPath(path.removeprefix("src/")).with_suffix("")
    return ".".join(stem.parts).removesuffix(".__init__")


def _importable(path: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", module_of(path))) and path.count(".") == 1


def _functions(trees: dict[str, ast.Module], columns: Collection[str]) -> Iterator[Start]:
    """The functions that could be the agent. One that another calls is only a step of it."""
    offers = [
        AgentFunction(path, node, inputs, owner)
        for path, tree in trees.items()
        if _importable(path)
        for node, owner in _callables(tree)
        if _answers(node) and (inputs := _inputs(node, bool(owner), columns))
    ]
    steps = {
        _callee(call)
        for path, node, *_ in offers
        for call in _calls(node)
        if _callee(call) != node.name and not UNLIKELY_FILE.search(path)
    }
    tools = {  # handed to a framework, as in tools=[search]
        item.id
        for tree in trees.values()
        for node in ast.walk(tree)
        for item in (node.elts if isinstance(node, ast.List) else ())
        if isinstance(item, ast.Name)
    }
    for offer in offers:
        node = offer.node
        score = name_score(node.name, offer.inputs[0]) + (0 if offer.owner else 2)
        score -= 3 if node.name in steps else 0
        score -= 6 if node.name in tools or not any(_calls(node)) else 0
        yield _start(offer, score)


def _callables(tree: ast.Module) -> Iterator[tuple[Function, str]]:
    """Functions, and the methods of classes that have an object or need no argument for one."""
    objects = {_maker(value): name for name, value in _assigned(tree)}
    for node in tree.body:
        if isinstance(node, Function):
            yield node, ""
        elif isinstance(node, ast.ClassDef):
            methods = [method for method in node.body if isinstance(method, Function)]
            needy = any(m.name == "__init__" and len(_required(m)) > 1 for m in methods)
            needy |= any(isinstance(n, ast.AnnAssign) and not n.value for n in node.body)
            if owner := objects.get(node.name, "" if needy else f"{node.name}()"):
                yield from ((method, owner) for method in methods if not method.decorator_list)


def _required(node: Function) -> list[str]:
    given = node.args
    ordered = [*given.posonlyargs, *given.args]
    named = [p for p, value in zip(given.kwonlyargs, given.kw_defaults, strict=True) if not value]
    return [p.arg for p in (*ordered[: len(ordered) - len(given.defaults)], *named)]


def _inputs(node: Function, is_method: bool, columns: Collection[str]) -> list[str]:
    """One parameter that takes text or JSON, or several that are named as the tasks' columns."""
    required = _required(node)[is_method:]
    if len(required) > 1:
        return required if set(required) <= set(columns) and not node.args.posonlyargs else []
    return [
        first.arg
        for first in [*node.args.posonlyargs, *node.args.args][is_method:][:1]
        if first.arg not in ("argv", "args") and required in ([], [first.arg])
        if first.arg != "messages" or "messages" in columns
        if not first.annotation or INPUT_TYPE.match(ast.unparse(first.annotation))
    ]


def _answers(node: Function) -> bool:
    decorators = " ".join(map(ast.unparse, node.decorator_list))
    return (
        node.name[0] != "_"
        and not re.search(r"tool|command|\.(get|post|route)\(", decorators)
        and any(
            isinstance(n, ast.Return | ast.Yield | ast.YieldFrom) and n.value
            for n in ast.walk(node)
        )
    )


def _start(offer: AgentFunction, score: int) -> Start:
    """An entry, or a command where the function takes messages but has no annotation to say so."""
    path, node, inputs, owner = offer
    name, module = f"{owner}.{node.name}".lstrip("."), module_of(path)
    evidence = f"{path} has the {'method' if owner else 'function'} {name}({', '.join(inputs)})"
    entry = Start(score, "entry", f"{module}:{name}", path, evidence)
    if len(inputs) > 1:
        return entry._replace(inputs=tuple(inputs))
    parameters = [*node.args.posonlyargs, *node.args.args]
    hint = next(parameter.annotation for parameter in parameters if parameter.arg == inputs[0])
    if hint or inputs != ["messages"]:
        return entry._replace(
            takes="data" if hint and DATA_TYPE.match(ast.unparse(hint)) else "text"
        )
    call = f"{name}(json.load(sys.stdin))"
    if isinstance(node, ast.AsyncFunctionDef):
        call = f"asyncio.run({call})"
    needed = ", ".join(package for package in ("asyncio", "json", "sys") if f"{package}." in call)
    code = f"import {needed}; from {module} import {re.split(r'[.(]', name)[0]}; print({call})"
    return Start(score, "command", shlex.join(["python", "-c", code]), path, evidence, takes="data")


def _calls(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _callee(call: ast.Call) -> str:
    function = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _maker(value: ast.expr | None) -> str:
    return _callee(value) if isinstance(value, ast.Call) else ""


def _assigned(tree: ast.Module) -> Iterator[tuple[str, ast.expr | None]]:
    for node in tree.body:
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                yield name, value


def _framework_objects(path: str, tree: ast.Module, text: str) -> Iterator[Start]:
    """A framework's objects, last first, since each is built from those above it."""
    for name, value in reversed(list(_assigned(tree)) if _importable(path) else []):
        maker, module = _maker(value), module_of(path)
        if maker == "Agent" and "pydantic_ai" in text:
            yield Start(1, "entry", f"{module}:{name}.run", path, f"{path} has a Pydantic AI agent")
        elif isinstance(value, ast.BinOp) and type(value.op) is ast.BitOr and "langchain" in text:
            yield Start(
                1, "entry", f"{module}:{name}.invoke", path, f"{path} has a LangChain chain"
            )
        elif maker in ("create_agent", "create_react_agent") and "lang" in text:
            command = shlex.join(["python", "-c", GRAPH.format(module=module, name=name)])
            yield Start(1, "command", command, path, f"{path} has a LangChain agent")


def _python_scripts(survey: Survey, trees: dict[str, ast.Module]) -> Iterator[Start]:
    declared: dict[str, str] = {}
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        targets = tomllib.loads(survey.read("pyproject.toml"))["project"]["scripts"].values()
        declared = dict(target.split(":") for target in targets)
    for path, tree in trees.items():
        text, module = survey.sources[path], module_of(path)
        if (passing := _python_input(tree, text)) is None:
            continue
        if (function := declared.get(module, "")).isidentifier():
            code = f"import sys; from {module} import {function}; sys.exit({function}())"
            yield script(2, ["python", "-c", code], passing, path)
        elif (survey.root / path).with_name("__init__.py").exists() and "/" in path:
            if "__main__" in path + text:
                yield script(0, ["python", "-m", module.removesuffix(".__main__")], passing, path)
        else:
            yield script(0, ["python", path], passing, path)


def _python_input(tree: ast.Module, text: str) -> str | None:
    """The arguments that hand a script its input, or None if it takes no input."""
    if "sys.stdin" in text or "fileinput" in text:
        return ""
    names = [
        str(word.value)
        for call in _calls(tree)
        if _callee(call) in ("add_argument", "argument", "option")
        for word in call.args
        if isinstance(word, ast.Constant)
    ]
    if any(not name.startswith("-") for name in names) or "typer." in text:
        return f" -- {ARGUMENT}"
    if flag := next((name for name in names if name[:2] == "--" and LIKELY_INPUT.search(name)), ""):
        return f" {shlex.quote(flag)}={ARGUMENT}"
    if "argv[" in text:
        return f" {ARGUMENT}"
    return "" if any(_callee(call) == "input" for call in _calls(tree)) else None
