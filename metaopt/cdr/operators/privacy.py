"""Mappers for personal data. They reproduce a benchmark, misses included: no privacy tool."""

from __future__ import annotations

import re

import regex

from metaopt.cdr.operators.patterns import replace
from metaopt.cdr.operators.registry import register_mapper

_OCTET = "(?:1[0-9][0-9]|2[0-4][0-9]|25[0-5]|[1-9][0-9]|[0-9])"
_HEX = r"[\da-fA-F]{1,4}"
_ASSIGNED = r"""\s*+[:=]\s*+["']?"""
_SECRET_NAME = "(?:api|license)[_-]?key|secret|password|passwd|token|auth|authorization|credential"
_CHANNEL_NAME = "feishu|dingtalk|wecom|wechat_work|email|mail|飞书|钉钉|企业微信|邮箱"
_JWT_PART = "[A-Za-z0-9_=-]"

# `re` and `regex` disagree on word characters, so each pattern is on the benchmark's engine.
# A lookahead at the start only lets the search pass over other text sooner.
_ONE_PATTERN = {
    "clean_email_mapper": r"[A-Za-z0-9.+_-]++(*SKIP)@[a-z0-9.+_-]+\.[a-z]+",
    "clean_ip_mapper": rf"(?={_HEX}+[.:])(?:(?:{_OCTET}\.){{3}}{_OCTET}|(?:{_HEX}:){{7}}{_HEX})",
    "clean_id_card_mapper": (
        r"\b[1-9]\d{5}(?:19|20)\d{2}(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])\d{3}[\dXx]\b"
    ),
    "clean_secret_mapper": rf"""(?i)\b(?:{_SECRET_NAME}){_ASSIGNED}\K[^\s"',}}\]]+""",
    "clean_jwt_mapper": rf"\beyJ{_JWT_PART}++(*SKIP)\.{_JWT_PART}++\.{_JWT_PART}+\b",
    "clean_mac_mapper": r"(?<![0-9A-Fa-f:])(?:[0-9A-Fa-f]{2}[:-]){5}[0-9A-Fa-f]{2}\b",
}
_WINDOWS_PATH = re.compile(r'(?<!\w)(?:[A-Za-z]:\\|\\\\)[^\s|<>"?*]+')
_UNIX_PATH = re.compile(r"/(?<!\w/)(?:[\w.-]++/)++[\w.-]*")
_PHONE = re.compile(
    r"(?=[+(\d])(?<!\w)(?:\+?\d{1,3}[\s.-]?)?(?:\(?\d{2,4}\)?[\s.-]?)?\d{3,4}[\s.-]?\d{4}(?!\w)"
)
_CHANNEL = regex.compile(
    rf"(?i)(?:\bchannel{_ASSIGNED}|当前的\s*+channel\s*+[:：]\s*+)\K(?:{_CHANNEL_NAME})\b"
)
_FEISHU_ID = regex.compile(r"(?i)\bou_[0-9a-f]{32}\b")
_PLATFORM_ID = regex.compile(r"\b(?:ou|u|uid)_[A-Za-z0-9_-]{16,64}\b")
_PEM_BEGIN = re.compile("-----BEGIN [A-Z0-9 -]+-----")
_PEM_END = re.compile("-----END [A-Z0-9 -]+-----")
_BEFORE_PEM_END = re.compile("(?=-----END [A-Z0-9 -]+?-----)")


def _register(name: str, default: regex.Pattern[str]) -> None:
    @register_mapper(name)
    def clean(text: str, repl: str = "", pattern: str | None = None) -> str:
        return replace(default, repl, text, pattern)


for _name, _source in _ONE_PATTERN.items():
    _register(_name, regex.compile(_source))


@register_mapper("clean_path_mapper")
def clean_path(text: str, repl: str = "") -> str:
    return replace(_UNIX_PATH, repl, replace(_WINDOWS_PATH, repl, text))


@register_mapper("clean_phone_mapper")
def clean_phone(text: str, repl: str = "") -> str:
    return replace(_PHONE, repl, text)


@register_mapper("clean_channel_id_mapper")
def clean_channel_id(
    text: str,
    repl: str = "",
    channel_pattern: str | None = None,
    feishu_open_id_pattern: str | None = None,
    platform_open_id_pattern: str | None = None,
) -> str:
    text = replace(_CHANNEL, repl, text, channel_pattern)
    text = replace(_FEISHU_ID, repl, text, feishu_open_id_pattern)
    return replace(_PLATFORM_ID, repl, text, platform_open_id_pattern)


@register_mapper("clean_pem_mapper")
def clean_pem(text: str, repl: str = "", pattern: str | None = None) -> str:
    if pattern is not None:
        return replace(_PEM_BEGIN, repl, text, pattern)
    last_end = max((match.start() for match in _BEFORE_PEM_END.finditer(text)), default=0)
    kept, position = [], 0
    while (begin := _PEM_BEGIN.search(text, position, last_end)) and (
        end := _PEM_END.search(text, begin.end())
    ):
        kept.append(text[position : begin.start()])
        position = end.end()
    return repl.join([*kept, text[position:]])
