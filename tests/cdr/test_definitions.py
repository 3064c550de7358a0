"""The linear-time operators against their plain, slow definitions, on seeded random text."""

import html
import random
import re
import string
import warnings
from collections import Counter
from math import isqrt

import ftfy
import pytest
import regex
from bs4 import BeautifulSoup
from rapidfuzz.distance import Levenshtein

from metaopt.cdr import OPERATORS, run_recipe
from metaopt.cdr.metrics import distance, normalize

TRIALS = 1500
TAIL = r"""[^\s<>()\[\]{}'"`]"""
ADDRESS = r"[a-z0-9._%+-]+@[a-z0-9.-]+\.[a-z]{2,}"
LINK = (
    rf"(?i)\b(?:(?:https?|ftp)://{TAIL}+|www\d{{0,3}}\.{TAIL}+"
    rf"|[a-z0-9][a-z0-9.-]+\.[a-z]{{2,24}}/{TAIL}*|mailto:{ADDRESS}|{ADDRESS})"
)
OCTET = "(?:1[0-9][0-9]|2[0-4][0-9]|25[0-5]|[1-9][0-9]|[0-9])"
TITLE = r"\*?(?:\[.*?\])?\{.*?\}"
HEADING = (
    rf"(?s)\\(?:chapter|part|(?:sub){{0,2}}section){TITLE}|\\paragraph{TITLE}\\subparagraph{TITLE}"
)


def deleting(pattern, engine=re):
    return lambda text: engine.sub(pattern, "", text)


def tables(text):
    with warnings.catch_warnings(action="ignore"):
        found = BeautifulSoup(text, "html.parser").find_all("table")
    blocks = [
        [
            "\t".join(cell.get_text(strip=True) for cell in cells)
            for row in table.find_all("tr")
            if (cells := row.find_all(["td", "th"], recursive=False))
        ]
        for table in found
    ]
    return "\n\n".join("\n".join(rows) for rows in blocks if rows) if found else text


def macros(text):
    openers = (r"\\newcommand\*?\{(\\[a-zA-Z0-9]+)\}", r"\\def\s*(\\[a-zA-Z0-9]+)\s*")
    values = dict(pair for o in openers for pair in re.findall(rf"(?m){o}\{{(.*?)\}}$", text))
    for name, value in values.items():
        text = re.sub(re.escape(name) + "([^a-zA-Z0-9])", lambda m, v=value: v + m[1], text)
    return text


def code_comments(text):
    bare = re.sub(r"(?s)<!--.*?-->", "", text)
    is_code = text.strip().startswith(("#", "//"))
    return re.sub(r"(?m)^\s*(?:#|//).*\n?", "", bare) if is_code else bare


# The definition, and the pieces that its random texts are made of, split at `|`.
DEFINITIONS = {
    "clean_links": (
        deleting(LINK),
        "http://|FTP://|www|2|.|.|a|bc|@|/|mailto:|_|+|-| |\n|\t|(|é|a@b.cc|ab.cd/|\u0301",
    ),
    "clean_html": (
        lambda text: html.unescape(re.sub(r"<[^>\n]+>", "", re.sub(r"(?s)<!--.*?-->", "", text))),
        "<|>|<!--|-->|-|\n|a|&amp;|&#|65|;",
    ),
    "clean_email": (
        deleting(r"[A-Za-z0-9.+_-]+@[a-z0-9.+_-]+\.[a-z]+", regex),
        "a|B|@|@|.|.|cd|1| |_|é",
    ),
    "clean_ip": (
        deleting(rf"(?:{OCTET}\.){{3}}{OCTET}|(?:[\da-fA-F]{{1,4}}:){{7}}[\da-fA-F]{{1,4}}", regex),
        "1.|25.|255.|1.2.3.|0|6|.|a:b:c:d:|1:2:3:|F|:| ",
    ),
    "clean_phone": (
        deleting(
            r"(?<!\w)(?:\+?\d{1,3}[\s.-]?)?(?:\(?\d{2,4}\)?[\s.-]?)?\d{3,4}[\s.-]?\d{4}(?!\w)"
        ),
        "+|1|555|0199|(|)| | |-|a|٣",
    ),
    "remove_long_words": (
        lambda text: re.sub(r"\S+", lambda m: m[0] if m[0].strip(string.punctuation) else "", text),
        "a|.|--| | |\n|\x1c|\xa0",
    ),
    "clean_jwt": (
        deleting(r"\beyJ[\w=-]+\.[\w=-]+\.[\w=-]+\b".replace(r"\w", "A-Za-z0-9_"), regex),
        "eyJ|eyJa|.|.|.b|a|-|=| |é",
    ),
    "clean_secret": (
        lambda text: regex.sub(
            r"""(?i)(\b(?:token|auth|authorization)\s*[:=]\s*["']?)[^\s"',}\]]+""", r"\1", text
        ),
        "token|Auth|orization|=|:| |\n|'|x|,|_|token=",
    ),
    "clean_path": (
        deleting(r"(?<!\w)/(?:[\w.-]+/)+[\w.-]*"),
        "/|/|a|.|-| |é|:",
    ),
    "clean_pem": (
        deleting(r"(?s)-----BEGIN [A-Z0-9 -]+-----.*?-----END [A-Z0-9 -]+-----"),
        "-----BEGIN |-----END |-----BEGIN A-----|END A-----|-----|-|A|x|\n",
    ),
    "remove_bibliography": (
        deleting(r"(?s)(?:\\appendix|\\begin\{references\}|\\bibliography\{.*\}).*"),
        "\\appendix|\\bibliography|\\bibliography{|\\begin{references|{|}|x|x|x|\n",
    ),
    "remove_header": (
        lambda text: text[m.start() :] if (m := re.search(HEADING, text)) else text,
        "\\section|\\part|\\paragraph|\\paragraph{|}\\subparagraph|*|[|]|{|}|x|\n",
    ),
    "remove_comments": (code_comments, "#|//|/|\n|\n| |\x1c|\r|x|<!--|-->"),
    "expand_macro": (
        macros,
        "\\def\\a{|\\def \\b\n{|\\newcommand{\\ab}{|\\newcommand*{\\b}{|}\n|}|\\a|\\b|\\|b| |\n",
    ),
    "extract_tables_from_html": (
        tables,
        "<table><tr><td>|<table>|</table>|<tr>|</tr>|<td>|</td>|<TH>|<td/>|<b>|</b>|<br>|</br>"
        "|<br/>|x| y |&amp;|&lt|&no;|&#1;|&#x96;|&#|<!--|-->"
        "|<script>|</script>|<rt>|<![CDATA[ z]]>|<a |'|<|<a b='>' |<i c=\"|\"|>"
        "|<![CDATA[|<![if |]>",
    ),
    "fix_unicode": (
        ftfy.fix_text,
        "Ã©|Ã|\xa0| |\n|\n|\r|<|&|&lt;|" + "amp;" * 8 + "|\x1b[0m|\x7f|ﬁ|a|e\u0301|\u2028|\x0c",
    ),
}


def random_texts(pieces):
    rng = random.Random(0)
    return ("".join(rng.choices(pieces.split("|"), k=rng.randint(1, 16))) for _ in range(TRIALS))


@pytest.mark.parametrize("name", DEFINITIONS)
def test_an_operator_equals_its_definition(name):
    definition, pieces = DEFINITIONS[name]
    changed = 0
    for text in random_texts(pieces):
        expected = definition(text)
        assert run_recipe(text, [f"{name}_mapper"]).text == expected, text
        changed += expected != text
    assert changed > 20


@pytest.mark.parametrize("length", [1, 2, 5])
def test_repetition_equals_a_plain_count(length):
    def counts(items):
        return Counter(tuple(items[i : i + length]) for i in range(len(items) - length + 1))

    for text in random_texts("a|A|b |a a a |\n|\r|.|7|◆|😀|\ud800|\0"):
        runs = counts(text)
        commonest = [n for _, n in runs.most_common(isqrt(len(runs))) if n > 1]
        share = sum(commonest) / max(runs.total(), 1)
        assert OPERATORS["character_repetition_filter"].function(text, length) == share
        words = [token.strip(".7◆\r") for token in re.split("[ \n]", text.lower())]
        runs = counts([word for word in words if word])
        share = sum(n for n in runs.values() if n > 1) / max(runs.total(), 1)
        assert OPERATORS["word_repetition_filter"].function(text, length) == share


@pytest.mark.parametrize("form", ["NFC", "NFKD"])
def test_a_pile_of_accents_is_repaired_as_ftfy_would(form):
    text = "a" + "\u0301\u0316\u0f73\u0344\u093e\u0300" * 50
    result = run_recipe(text, [("fix_unicode_mapper", {"normalization": form})])
    assert result.text == ftfy.fix_text(text, normalization=form)


def test_normalisation_equals_its_six_steps():
    for text in random_texts(" | |\t|\n|\n|\r|\xa0|a|,|.|\u2028"):
        expected = re.sub(r"[ \t]+\n", "\n", re.sub(r"\r\n?", "\n", text))
        expected = re.sub(r"[ \t]+", " ", re.sub(r"\n{3,}", "\n\n", expected).strip())
        assert normalize(text) == re.sub(r" +([,.;:!?])", r"\1", expected)


def test_the_banded_distance_equals_the_full_one():
    rng = random.Random(0)
    for _ in range(300):
        one = "".join(rng.choices("abcé😀 ", k=rng.randrange(1500)))
        rate = rng.choice([0.01, 0.1, 0.5, 1])
        other = "".join(rng.choice(["", "x", "a b"]) if rng.random() < rate else c for c in one)
        full, cutoff = Levenshtein.distance(one, other), rng.randrange(600)
        assert distance(one, other) == full
        assert distance(one, other, cutoff) == min(full, cutoff + 1)
