"""Python callables that a user passes in: how they are called, and how they are told apart."""

from __future__ import annotations

import ast
import asyncio
import hashlib
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from inspect import getattr_static, getsource, isawaitable, iscoroutinefunction
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from uuid import uuid4

# The callables of the run in progress, by id, each with the identity that it had at the start.
_pinned: ContextVar[dict[int, tuple[object, str]]] = ContextVar("pinned")
# The state in which a run left a callable, and the identity that it had before that run.
_identity_before: dict[str, str] = {}


async def call_user(function: Callable[..., Any], *args: Any, threaded: bool = True) -> Any:
    """Calls a user's function, sync or async, without blocking the other work."""
    if threaded and not iscoroutinefunction(function):
        result = await asyncio.to_thread(function, *args)
    else:
        result = function(*args)
    return await result if isawaitable(result) else result


def function_identity(function: object) -> str:
    """Text that changes with a callable's code, or with any value that is bound to it.

    A plain function's identity is its source. Any other object's is a digest.
    """
    if function is None:
        return ""
    pinned = _pinned.get({})
    if id(function) not in pinned:
        state = _state(function)
        pinned[id(function)] = function, _identity_before.get(state, state)
    return pinned[id(function)][1]


@contextmanager
def stable_identities() -> Iterator[None]:
    """Marks a run. What changes inside it, such as a counter or a cache, is not configuration."""
    token = _pinned.set(pinned := dict[int, tuple[object, str]]())
    try:
        yield
    finally:
        _pinned.reset(token)
        for function, identity in pinned.values():
            _identity_before[_state(function)] = identity


def _state(function: object) -> str:
    if isinstance(function, FunctionType):
        code, *bound = _function_parts(function)
        if isinstance(code, str) and not any(bound):
            return code
    try:
        return _digest(function, {})
    except RecursionError:
        return uuid4().hex  # What cannot be compared must not inherit scores.


def _digest(value: object, seen: dict[int, tuple[object, str]]) -> str:
    """A digest that is the same in every process. `seen` holds its objects, so ids stay unique."""
    if value is None or type(value) in (bool, int, float, complex, str):
        return repr(value)
    if type(value) is bytes:
        return hashlib.sha256(value).hexdigest()
    if id(value) not in seen:
        seen[id(value)] = value, "cycle"
        parts = [_digest(part, seen) for part in _parts(value)]
        ordered = sorted(parts) if isinstance(value, set | frozenset) else parts
        seen[id(value)] = value, _digest(ascii([type(value).__qualname__, ordered]).encode(), seen)
    return seen[id(value)][1]


def _parts(value: Any) -> list[Any]:
    """The values that decide how an object behaves."""
    if type(value) in (list, tuple) or isinstance(value, set | frozenset):
        return list(value)
    if type(value) is dict:  # A new key for the same model must not cost the user their run.
        return [item for item in list(value.items()) if item[0] != "api_key"]
    match value:
        case FunctionType():
            return _function_parts(value)
        case MethodType():
            return [value.__func__, value.__self__]
        case partial():
            return [value.func, value.args, dict(sorted(value.keywords.items()))]
        case CodeType():
            return [value.co_code, value.co_consts, value.co_names, value.co_varnames]
        case CellType():
            with suppress(ValueError):  # The variable is not assigned yet.
                return [value.cell_contents]
            return []
        case ModuleType():
            return [value.__name__]
        case property():
            return [value.fget]
        case type():
            return _class_parts(value)
    kind = [type(value), getattr_static(value, "__call__", None)]
    if getattr_static(value, "__wrapped__", None):
        kind.append(value.__wrapped__)
    try:
        reduced = value.__reduce_ex__(4)  # This is the state that copy and pickle take.
    except Exception:  # A lock, a socket or an open file has none.
        return [*kind, getattr(value, "__dict__", None)]
    return [*kind, *(list(part) if isinstance(part, Iterator) else part for part in reduced)]


def _function_parts(function: FunctionType) -> list[Any]:
    """A function's code, then the values bound to it that its source does not show."""
    code = function.__code__
    names = reversed(code.co_varnames[: code.co_argcount])
    defaults = dict(zip(names, reversed(function.__defaults__ or ()), strict=False))
    defaults |= function.__kwdefaults__ or {}
    source = _source(code)
    if source and defaults:
        defaults = {k: v for k, v in defaults.items() if k not in _literal_defaults(source)}
    return [source or code, defaults, function.__closure__, vars(function)]


def _source(code: CodeType) -> str | None:
    """The source, unless it is missing or ambiguous: for a lambda, Python gives whole lines."""
    try:
        source = getsource(code)
    except OSError:
        return None
    last = max(line or 0 for _, _, line in code.co_lines())
    is_whole = last < code.co_firstlineno + len(source.splitlines())
    is_alone = source.count("lambda") == 1
    return source if code.co_name != "<lambda>" or (is_whole and is_alone) else None


def _literal_defaults(source: str) -> set[str]:
    """The parameters whose default is written out in the source."""
    try:
        tree = ast.parse(f"if True:\n{source}" if source[0].isspace() else source)
        args = next(node for node in ast.walk(tree) if isinstance(node, ast.arguments))
    except (SyntaxError, StopIteration):  # A lambda's line need not be a statement.
        return set()
    positional = zip(reversed(args.posonlyargs + args.args), reversed(args.defaults), strict=False)
    return {
        parameter.arg
        for parameter, default in (
            *positional,
            *zip(args.kwonlyargs, args.kw_defaults, strict=True),
        )
        if default and not any(isinstance(node, ast.Name) for node in ast.walk(default))
    }


def _class_parts(cls: type) -> list[Any]:
    """A library's class is known by its name, and the user's own by its members."""
    package = cls.__module__.partition(".")[0]
    file = getattr(sys.modules.get(cls.__module__), "__file__", None) or ""
    if package in {"metaopt", *sys.stdlib_module_names} or "-packages/" in file:
        return [package, cls.__qualname__]
    members = {
        name: member
        for name, member in vars(cls).items()
        if isinstance(member, FunctionType) or not name.startswith("__")
    }
    return [cls.__qualname__, cls.__bases__, members]
