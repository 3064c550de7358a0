"""The ways in which a repo's agent might be started, likeliest first."""

from __future__ import annotations

import ast
import json
import re
import shlex
import tomllib
import warnings
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from metaopt.project.init.survey import NODE, PYTHON, Survey

LIKELY_FILE = re.compile("agent|main|app|bot|assistant|index|cli|run|chain|pipeline")
UNLIKELY_FILE = re.compile("eval|bench|grade|judge|score|util|helper|tool|server|ingest|scripts/")
LIKELY_VERB = re.compile(
    "(^|_)(run|answer|ask|solve|respond|reply|predict|classify|extract|agent|chat|handle|main"
    "|triage|route|translate|summari[sz]e|generate|process)(_|$)"
)
LIKELY_INPUT = re.compile("question|query|text|input|message$|prompt|task|ticket|request|problem")
INPUT_TYPE = re.compile(r"(\w+\.)?(str|dict|list|mapping|any)\b", re.IGNORECASE)
ARGUMENT = '"$(cat)"'  # the shell turns stdin into one argument
MOST_PARSED = 60  # files
GRAPH = (
    "import sys; from {module} import {name};"
    ' print({name}.invoke({{"messages": [("user", sys.stdin.read())]}})["messages"][-1].content)'
)


class Start(NamedTuple):
    score: int
    key: str  # of [agent]: `entry` or `command`
    value: str
    path: str
    grounds: str


def find_starts(survey: Survey) -> list[Start]:
    reaching = _reaching_a_model(survey)
    standing = {
        path: 5 * (path in reaching)
        + 2 * bool(LIKELY_FILE.search(PurePosixPath(path).stem))
        - 4 * bool(UNLIKELY_FILE.search(path))
        - path.removeprefix("src/").count("/") // 2
        for path in survey.sources
    }
    likeliest = sorted(standing, key=lambda path: -standing[path])[:MOST_PARSED]
    trees = {p: tree for p in likeliest if p.endswith(PYTHON) and (tree := _parse(survey, p))}
    starts = [*_functions(trees), *_python_scripts(survey, trees), *_node_scripts(survey)]
    for path, tree in trees.items():
        starts += _framework_objects(path, tree, survey.sources[path])
    ranked = [start._replace(score=start.score + standing[start.path]) for start in starts]
    return sorted(ranked, key=lambda start: -start.score)


def _reaching_a_model(survey: Survey) -> set[str]:
    """The callers of a model, and the files that import them, a few steps deep."""
    imported = {path: set(re.findall(r"\w+", lines)) for path, lines in survey.imports.items()}
    reaching = set(survey.callers)
    for _ in range(3):
        names = {_module(path).rpartition(".")[2] for path in reaching}
        reaching |= {path for path, words in imported.items() if words & names}
    return reaching


def _parse(survey: Survey, path: str) -> ast.Module | None:
    with suppress(SyntaxError, ValueError, RecursionError), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(survey.sources[path])
    return None


def _module(path: str) -> str:
    stem = PurePosixPath(path.removeprefix("src/")).with_suffix("")
    return ".".join(stem.parts).removesuffix(".__init__")


def _importable(path: str) -> bool:
    return bool(re.fullmatch(r"[\w.-]+", _module(path))) and path.count(".") == 1


def _functions(trees: dict[str, ast.Module]) -> Iterator[Start]:
    """One that another such function calls is a step of the agent, and not the whole."""
    fitting = [
        (path, node)
        for path, tree in trees.items()
        for node in tree.body
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)
        if _importable(path) and _takes_input_and_answers(node)
    ]
    steps = {
        _callee(call)
        for path, node in fitting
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
    for path, node in fitting:
        parameter = [*node.args.posonlyargs, *node.args.args][0].arg
        score = 2 + 2 * bool(LIKELY_VERB.search(node.name)) + bool(LIKELY_INPUT.search(parameter))
        score -= 3 * (node.name in steps) + 6 * (node.name in tools or not any(_calls(node)))
        score -= 4 * bool(re.match("(build|make|format|parse|load|get|clean)_", node.name))
        grounds = f"{path} has the function {node.name}({parameter})"
        yield Start(score, "entry", f"{_module(path)}:{node.name}", path, grounds)


def _takes_input_and_answers(node: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    parameters = [*node.args.posonlyargs, *node.args.args]
    required = len(parameters) - len(node.args.defaults)
    if node.name[0] == "_" or not parameters or required > 1 or None in node.args.kw_defaults:
        return False
    first, decorators = parameters[0], " ".join(map(ast.unparse, node.decorator_list))
    return (
        first.arg not in ("argv", "args", "messages")
        and (not first.annotation or bool(INPUT_TYPE.match(ast.unparse(first.annotation))))
        and not re.search(r"tool|command|\.(get|post|route)\(", decorators)
        and any(isinstance(inner, ast.Return) and inner.value for inner in ast.walk(node))
    )


def _calls(tree: ast.AST) -> Iterator[ast.Call]:
    return (node for node in ast.walk(tree) if isinstance(node, ast.Call))


def _callee(call: ast.Call) -> str:
    function = call.func.value if isinstance(call.func, ast.Subscript) else call.func
    return getattr(function, "id", None) or getattr(function, "attr", "")


def _framework_objects(path: str, tree: ast.Module, text: str) -> Iterator[Start]:
    """Last first, since an object is built from those above it."""
    for node in reversed(tree.body if _importable(path) else []):
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value):
                maker = _callee(value) if isinstance(value, ast.Call) else ""
            case _:
                continue
        module = _module(path)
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
        text, module = survey.sources[path], _module(path)
        if (passing := _python_input(tree, text)) is None:
            continue
        if (function := declared.get(module, "")).isidentifier():
            code = f"import sys; from {module} import {function}; sys.exit({function}())"
            yield _script(2, ["python", "-c", code], passing, path)
        elif (survey.root / path).with_name("__init__.py").exists() and "/" in path:
            if "__main__" in path + text:
                yield _script(0, ["python", "-m", module.removesuffix(".__main__")], passing, path)
        else:
            yield _script(0, ["python", path], passing, path)


def _python_input(tree: ast.Module, text: str) -> str | None:
    """What must follow the script's name for it to get the input. None: it takes none."""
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


def _node_scripts(survey: Survey) -> Iterator[Start]:
    """Started directly, since npm adds its own lines to the output."""
    commands: dict[str, list[str]] = {}
    manifest = survey.read("package.json")
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        for command in reversed(json.loads(manifest)["scripts"].values()):
            # The .env file is not in checkouts, and node stops when it is told to read one.
            words = [w for w in command.split() if not w.startswith(("--env-file", "--watch"))]
            if words and words[0] in ("node", "tsx", "ts-node", "bun") and "&&" not in words:
                commands[words[-1].removeprefix("./")] = words
    for path, text in survey.sources.items():
        reads_stdin = re.search(r"process\.stdin|readFileSync\((0|.\/dev\/stdin)", text)
        if path.endswith(NODE) and (reads_stdin or "process.argv" in text):
            program, *rest = commands.get(path, ["tsx" if path.endswith("ts") else "node", path])
            installed = f"node_modules/.bin/{program}"
            program = installed if (survey.root / installed).exists() else program
            passing = "" if reads_stdin else f" {ARGUMENT}"
            yield _script(2 * (path in manifest), [program, *rest], passing, path)


def _script(score: int, words: list[str], passing: str, path: str) -> Start:
    grounds = f"{path} takes its input {'as an argument' if passing else 'on stdin'}"
    return Start(score, "command", shlex.join(words) + passing, path, grounds)
