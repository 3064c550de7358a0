"""One plain spelling for the LaTeX, markdown and Unicode in which replies state their results."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable

import regex

# What is left of \boxed{} and of bold text. An <answer> tag leaves ⦃ and ⦄.
BOX, END_BOX, BOLD, END_BOLD = "⟦", "⟧", "⟪", "⟫"

_CHARACTERS = str.maketrans(
    dict.fromkeys("\u00ad\u200b\u200e\u200f\u061c\u2066\u2067\u2068\u2069\r`", "")
    | dict.fromkeys("\u00a0\u2009\u202f\u3000\t", " ")
    | {"−": "-", "‑": "-", "⁄": "/", "’": "'", "٪": "%", "،": ",", "＄": "$"}
    | {"⟦": "[", "⟧": "]", "⟪": "«", "⟫": "»"}
    | {chr(wide): chr(wide - 0xFEE0) for wide in range(0xFF05, 0xFF5B) if chr(wide) != "，"}
    | {"，": ", "}
)
_BRACED = r"\{(?P<inner>(?:[^{}]++|\{(?&inner)\})*+)\}"
_WRAPPER = r"\\(boxed|fbox|framebox|text(?:bf|it|rm|tt|normal)?|math(?:rm|bf|it)|mbox|boldsymbol) ?"
DEEPEST = 3  # as in \boxed{\textbf{\text{5}}}
_PLAIN = r"\{ *(-?[\d.,]++) *\}|(\d)"
_SYMBOLS = {"times": "×", "cdot": "×", "approx": "≈", "pi": "π", "neq": "≠", "ne": "≠"}
_SYMBOLS |= {"implies": "⇒", "rightarrow": "⇒", "Rightarrow": "⇒", "therefore": "∴", "degree": "°"}
_SYMBOLS |= {"euro": "€", "pounds": "£"}
_SYMBOLS |= dict.fromkeys(("quad", "qquad", "displaystyle", "checkmark", "rm", "bf"), " ")
_SYMBOLS |= dict.fromkeys(("left", "right", "big", "Big"), "")

Replacement = str | Callable[[regex.Match[str]], str]


def _fraction(found: regex.Match[str]) -> str:
    gap = " " if found.string[found.start() - 1 : found.start()].isdigit() else ""
    return f"{gap}{found[1] or found[2]}/{found[3] or found[4]}"


def _unwrapped(found: regex.Match[str]) -> str:
    inner = found["inner"]
    if found[1] in ("boxed", "fbox", "framebox"):
        return f"{BOX}{inner.strip()}{END_BOX}"
    return f" {inner} " if inner[:1].isalpha() else inner


_STEPS: list[tuple[str, Replacement]] = [
    (r"(?![0-9])\p{Nd}", lambda digit: str(unicodedata.decimal(digit[0], digit[0]))),
    (r"<<[^<>\n]*>>", ""),  # GSM8K's calculator notes
    (r"⁻?[⁰¹²³⁴-⁹]+", lambda power: "^" + unicodedata.normalize("NFKC", power[0])),
    (r"[¼-¾⅐-⅞]", lambda part: " " + unicodedata.normalize("NFKC", part[0]).replace("⁄", "/")),
    (r"\\\$", "¤"),
    (r"\$\$|\\[()\[\]]|\\\\|\\(?:begin|end)\{(?:align|equation|gather)[a-z*]*\}|&(?= ?=)", " "),
    (r"\$(?! )([^$\n]{1,300}?)(?<! )\$(?!\d)", r"\1"),  # mathematics, by Pandoc's rule
    (r"\$(?![\d.-])", ""),
    (r"\{([,.])\}|(,)\\! *", r"\1\2"),
    (r"\\!|\\(?=[%#&])", ""),
    (r"\\[,;: ]|(?<=\d)~", " "),
    (r"\^ ?(?:\\circ|\{\\circ\})", "°"),
    (r"\\([A-Za-z]++)", lambda command: _SYMBOLS.get(command[1], command[0])),
    *[(_WRAPPER + _BRACED, _unwrapped)] * DEEPEST,
    (rf"\\[dtc]?frac *(?:{_PLAIN}) *(?:{_PLAIN})", _fraction),
    (r"(?<=\d)\*\*(?=\d)", "^"),
    (r"(?<=\d) *[×x*] *10\^(?:\{([-+−]?\d+)\}|([-+−]?\d+))", r"e\1\2"),
    (r"(?<=\b(?:[ckm]?m|ft|in|mi|yd|s|\p{L}{4,}) *)\^(?:\{[23]\}|[23](?!\d))", "²"),
    (r"(\*\*|__)(?=\S)([^\n]{1,300}?)\1", rf"{BOLD}\2{END_BOLD}"),
    (r"(?<![\w*)])([*_])(?=\S)([^*_\n]{1,300})(?<=\S)\1(?![\w*])", r"\2"),
    (r"\*\*|(?m:^ *(?:[*•]|[->](?= +[\p{L}⟪])) +)|</?(?:b|i|em|strong|p|br)>", ""),
    (r"(?i)<(answer|final_answer|result)>((?:[^<]|<(?!/?\1>))*+)</\1>", "\n⦃\\2⦄\n"),
    (r"</?[A-Za-z_]{2,}>", "\n"),
    (r"(?<![\d)] *)-⟦", "⟦-"),
    (r"  +", " "),
]
_COMPILED = [(regex.compile(pattern), replacement) for pattern, replacement in _STEPS]


def plain_notation(text: str) -> str:
    """The text with ASCII digits, `3 1/4` for a mixed number, `^` for a power, and no markup."""
    text = text.translate(_CHARACTERS)
    for pattern, replacement in _COMPILED:
        text = pattern.sub(replacement, text)
    return text.replace("−", "-").strip()


def unmarked(text: str) -> str:
    """Plain notation without the signs of boxes and bold text."""
    return text.translate(dict.fromkeys(map(ord, (BOX, END_BOX, BOLD, END_BOLD))))
