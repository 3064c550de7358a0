"""A model's `params`, which are written once and sent in each protocol's own words."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from metaopt.gateway.protocols import APIS, CHAT
from metaopt.gateway.protocols.base import Body, FieldPath, ModelApi, lookup, merged, without

CHAT_SETTINGS = {*CHAT.settings, *CHAT.limit_fields}


def with_params(api: ModelApi, request: Body, params: Mapping[str, Any]) -> Body:
    """A field that no protocol's settings name is the provider's own, and is sent as it is."""
    if not params:
        return request
    params = _in_chat_words(api, dict(params))
    known = {name: params[name] for name in params if name in CHAT_SETTINGS or name in api.settings}
    return merged(api.with_settings(request, known), without(params, *known))


def unsendable(api: ModelApi, params: Mapping[str, Any]) -> list[str]:
    """The settings for which the protocol has no field."""
    names = _in_chat_words(api, dict(params)).keys() & CHAT.settings.keys()
    return sorted(names - api.settings.keys())


def _in_chat_words(target: ModelApi, params: Body) -> Body:
    """Takes out what is written in the words of a protocol other than the target."""
    for api in APIS.values():
        for name, path in api.settings.items():
            if api is target or path == (name,) or name == "response_format":
                continue
            if (value := lookup(params, path)) is not None:
                value = str(value).lower() if name == "reasoning_effort" else value
                params = {name: value} | _pruned(params, path)
    return params


def _pruned(table: Body, path: FieldPath) -> Body:
    inner = _pruned(table[path[0]], path[1:]) if path[1:] else None
    return without(table, path[0]) | ({path[0]: inner} if inner else {})
