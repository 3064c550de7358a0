"""Which files hold secrets, by their names and by their content."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from pathlib import PurePath
from typing import TYPE_CHECKING

from pathspec import GitIgnoreSpec

if TYPE_CHECKING:
    from kingfisher_sdk import Scanner

SETTINGS = ("json", "toml", "yaml", "yml", "ini", "cfg", "conf", "properties", "txt", "xml", "csv")
STEMS = (
    *("secrets", "*[._-]secrets", "secret", "client_secret*", "credentials", "creds"),
    *("*api[_-]key", "*apikey", "*api[_-]keys", "*apikeys", "service[_-]account[_-]key"),
)
SECRET_FILES = GitIgnoreSpec.from_lines(
    [
        *(".env", ".env.*", ".env-*", ".env_*", "*.env", ".envrc", ".envrc.*", ".flaskenv"),
        *(".dev.vars", ".secrets", ".secret", "*.secret", "*.secrets", ".token", "token.json"),
        *(".netrc", ".pgpass", ".pypirc", ".htpasswd", ".git-credentials", ".s3cfg", ".boto"),
        *("credentials", "kubeconfig", "*.tfstate", "*.tfstate.backup", "*.tfvars"),
        *("id_rsa", "id_dsa", "id_ecdsa", "id_ed25519", "*.p12", "*.pfx", "*.jks", "*.kdbx"),
        *(f"{stem}.{ending}" for stem in STEMS for ending in SETTINGS),
        *(f"secrets.*.{ending}" for ending in SETTINGS),
    ]
)
SECRET_FOLDERS = {".ssh", ".aws", ".gnupg", ".kube", ".secrets"}
NOT_THE_REAL_FILE = re.compile(r"^(\.env\.|(?!\.env\.).*)(example|sample|template)")

# The scanner knows vendors' formats. This finds a key of any other, by the name that it is given.
ASSIGNED = re.compile(
    rb"(key|token|secret|pass(?:word|wd)?|bearer)"
    rb"""(?:["'\]]{0,2}[ \t]*(?::[ \t]*str[ \t]*)?(?:[=:,]|:=|=>)[ \t]*["']?|(?<=bearer) )"""
    rb"""([\w+/=!@#%^&*~-]{8,200})(?=["'\s;]|$)"""
)
# A plain `key` is more often that of a cache or a table, and a tokenizer's tokens are no secret.
SECRET_NAME = re.compile(
    rb"(?i:(api|access|secret|private|auth|license|signing|encryption|master)[_.-]?key"
    rb"|secret|password|passwd|_pass|bearer|(?<!page.)(?<!page)(?<!next.)(?<!next)token)$|_KEY$"
)
SK_KEY = re.compile(r"sk-(?<!\wsk-)[\w-]{20,}")  # as many model providers begin theirs
PRIVATE_KEY = re.compile(r"PRIVATE KEY-----(?:\s|\\n)+([\w+/=]{40}(?:[\w+/=\s]|\\n)*)")
PLACEHOLDER = re.compile(r"example|placeholder|your|dummy|change.?me|redacted|xxxx", re.IGNORECASE)
LONGEST_PLACEHOLDER = 60  # characters; a long key could spell one of those words by chance
PIECES = re.compile(r"[A-Z]?[a-z]+|[A-Z]+|\d+")
LONGEST_MEAN_PIECE, FEWEST_PIECES = 3.5, 6  # Random text has pieces of about two characters.
SHORTEST_KEY, MANY_DIGITS = 16, 8
# Random text has such runs. A small repo with none saves the 0.3 s that the scanner takes to load.
WORTH_SCANNING = re.compile(r"://[^\s/@]{1,200}@|\d[A-Za-z]{1,9}\d|[a-z][A-Z]{2,9}[a-z]|\d{12}")
STAND_IN = "withheld_secret"
SETTING = re.compile(r"""(\s*(?:export )?["']?[\w.-]{1,60}["']?\s*[=:]\s*)([^=\s].*)""")
VALUE = re.compile(r"""[^"',{}\[\]\w]*+\w[^"',{}\[\]]*""")
HEADING = re.compile(r"""\s*(\[[\w. "-]+\]|["']?[\w.-]{1,60}["']?:|[{}\[\],\s]*)\s*""")


def is_secret_file(path: str) -> bool:
    """Whether the path, from the top of a project, is one at which secrets are usually kept."""
    *folders, name = PurePath(path.lower()).parts
    named = SECRET_FILES.match_file(name) and not NOT_THE_REAL_FILE.search(name)
    return named or not SECRET_FOLDERS.isdisjoint(folders)


def find_secrets(text: str) -> set[str]:
    """The keys, tokens and passwords in a text. Nothing is sent anywhere to verify them."""
    found = {*_assigned_secrets(text), *filter(_is_key, SK_KEY.findall(text))}
    found.update(PRIVATE_KEY.findall(text))
    for finding in _scanner().scan(text) if WORTH_SCANNING.search(text) else ():
        is_address = finding.rule_id.endswith("credential-uri")
        is_likely = _is_password if is_address else _is_key
        if finding.confidence == "high" or is_likely(finding.secret):
            found.add(finding.secret)
    return {value for value in found if not PLACEHOLDER.search(value[:LONGEST_PLACEHOLDER])}


def without_values(settings: str) -> str:
    """A file of secrets that keeps its names and its form, with a stand-in for every value."""
    lines = []
    for line in settings.splitlines():
        if HEADING.fullmatch(line):
            lines.append(line)
        elif setting := SETTING.fullmatch(line):
            lines.append(setting[1] + VALUE.sub(_stand_in, setting[2]))
    return "\n".join(lines) + "\n"


def _stand_in(value: re.Match[str]) -> str:
    """A stand-in of the same type, since JSON and TOML take numbers and booleans unquoted."""
    text = value[0].strip()
    if text.lower() in ("true", "false", "null"):
        return value[0]
    return "1" if re.fullmatch(r"-?[\d.]+", text) else STAND_IN


def _assigned_secrets(text: str) -> Iterator[str]:
    raw = text.encode(errors="replace")
    for found in ASSIGNED.finditer(raw.lower()):  # which is five times faster than IGNORECASE
        value = raw[found.start(2) : found.end(2)].decode()
        is_likely = _is_password if found[1].startswith(b"pass") else _is_key
        if is_likely(value) and SECRET_NAME.search(raw, max(found.start() - 20, 0), found.end(1)):
            yield value


def _is_key(value: str) -> bool:
    """Whether it has more digits, or more changes of case, than words and names do."""
    pieces, digits = PIECES.findall(value), sum(map(str.isdigit, value))
    length = sum(map(len, pieces))
    is_random = FEWEST_PIECES <= len(pieces) >= length / LONGEST_MEAN_PIECE
    is_mixed = 0 < digits < length and len(value) >= SHORTEST_KEY
    return is_mixed and (is_random or digits >= MANY_DIGITS)


def _is_password(value: str) -> bool:
    """Whether it is more than a variable's name, or a word such as the "pass" of a manual."""
    is_mixed = re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])[^${}<>,]{8,}", value)
    is_name = re.fullmatch(r"(?i:pass(word)?\d+)|[a-z\d]+(_[a-z\d]+)+|[A-Z\d]+(_[A-Z\d]+)+", value)
    return bool(is_mixed and not is_name)


@cache
def _scanner() -> Scanner:
    from kingfisher_sdk import Scanner

    return Scanner()
