import json
from pathlib import Path

import pytest

from metaopt.cdr import OPERATORS, register_filter, register_mapper, run_recipe
from metaopt.cdr.operators import Mapper
from metaopt.errors import InputError

VECTORS = Path(__file__).with_name("vectors") / "cdr-operators.jsonl"
CASES = [json.loads(line) for line in VECTORS.read_text().splitlines()]
NAMES = sorted({case["operator"] for case in CASES})


def test_the_vectors_cover_26_mappers_and_7_filters():
    assert sorted(OPERATORS) == NAMES
    assert [isinstance(OPERATORS[name], Mapper) for name in NAMES].count(True) == 26
    assert len(NAMES) == 33


@pytest.mark.parametrize("name", NAMES)
def test_an_operator_equals_the_official_one(name):
    for case in (case for case in CASES if case["operator"] == name):
        result = run_recipe(case["input"], [(name, case["params"])])
        if "output" in case:
            assert (result.status, result.text) == ("KEEP", case["output"])
        else:
            assert result.trace[0].statistic == case["stat"]
            assert result.status == ("KEEP" if case["keep"] else "DROP")
            assert result.text == case["input"]


def test_a_drop_stops_the_recipe_with_the_text_as_the_filter_saw_it():
    recipe = ["clean_email_mapper", ("text_length_filter", {"min_len": 30}), "clean_ip_mapper"]
    result = run_recipe("Ask ana@example.org of 192.0.2.1", recipe)
    assert (result.status, result.text) == ("DROP", "Ask  of 192.0.2.1")
    assert [(step.statistic, step.decision) for step in result.trace] == [
        (None, "KEEP"),
        (17, "DROP"),
    ]


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (("clean_emial_mapper", {}), "Did you mean `clean_email_mapper`"),
        (("text_length_filter", {"min_length": 3}), "It takes: min_len, max_len"),
        (("text_length_filter", {"min_len": "long"}), "min_len should be"),
        (("words_num_filter", {"tokenization": True}), "tokenization should be False"),
    ],
)
def test_a_bad_step_is_refused_even_after_a_drop(step, message):
    with pytest.raises(InputError, match=message):
        run_recipe("short", ["text_length_filter", step])


def test_a_pattern_of_the_users_replaces_the_default():
    step = ("clean_email_mapper", {"pattern": r"r'(\w+)@\w+'", "repl": r"\1@…"})
    assert run_recipe("ana@host", [step]).text == "ana@…"
    with pytest.raises(InputError, match="regular expression"):
        run_recipe("x", [("clean_ip_mapper", {"pattern": "("})])


@pytest.mark.usefixtures("own_operators")
def test_users_can_register_operators_but_not_replace_the_benchmarks():
    @register_mapper("repeat_mapper")
    def repeat(text: str, times: int = 2) -> str:
        return text * times

    register_filter("bangs_filter", high=2)(lambda text: text.count("!"))
    assert run_recipe("a!", ["repeat_mapper", "bangs_filter"]).status == "KEEP"
    assert run_recipe("a!", [("repeat_mapper", {"times": 3}), "bangs_filter"]).status == "DROP"
    with pytest.raises(InputError, match="built-in"):
        register_mapper("clean_ip_mapper")(repeat)


@pytest.mark.parametrize(
    "name", ["remove_repeat_sentences_mapper", "remove_words_with_incorrect_substrings_mapper"]
)
def test_two_mappers_skip_texts_above_80000_characters(name):
    text = "See www. See www.".ljust(80_000)
    assert run_recipe(text, [name]).text != text
    assert run_recipe(text + " ", [name]).text == text + " "


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "expand_macro_mapper",
            "".join(f"\\def\\m{i}{{\\m{i + 1} \\m{i + 1} }}\n" for i in range(40)),
        ),
        ("extract_tables_from_html_mapper", "<table><tr><td>x" * 7000),
        (
            "latex_figure_context_extractor_mapper",
            "\\begin{figure}\\includegraphics{a}\\label{f}\\end{figure}" * 600
            + "\\ref{f} and more" * 3000,
        ),
    ],
    ids=["macros", "tables", "figures"],
)
def test_a_document_that_would_blow_up_is_refused(name, text):
    with pytest.raises(InputError, match="passes the limit"):
        run_recipe(text, [name])


@pytest.mark.parametrize("unit", ["<a b='>' ", "<![CDATA[>", "<![if>"])
def test_markup_that_never_closes_is_read_as_text_however_long(unit):
    result = run_recipe("<table><tr><td>" + unit * 10_000, ["extract_tables_from_html_mapper"])
    assert result.text == (unit * 10_000).strip()


def test_a_long_chain_of_macros_is_expanded():
    chain = "".join(f"\\def\\m{i}{{\\m{i + 1}}}\n" for i in range(5000))
    result = run_recipe(chain + "\\m0 ", ["expand_macro_mapper"])
    assert result.text == "\\def\\m5000{\\m5000}\n" * 5000 + "\\m5000 "


def test_a_megabyte_of_adjoining_uses_is_expanded():
    result = run_recipe("\\def\\a{b}\n" + "\\a" * 500_000 + " ", ["expand_macro_mapper"])
    assert result.text == "\\defb{b}\n" + "b\\a" * 250_000 + " "


@pytest.mark.parametrize(
    ("names", "cited"),
    [("a,b", True), ("x, a,b ,y", True), ("a,b,y", True), ("a, b", False), ("xa,b", False)],
)
def test_a_label_with_a_comma_is_found_in_a_list(names, cited):
    text = f"\\begin{{figure}}\\includegraphics{{i}}\\label{{a,b}}\\end{{figure}}\\cref{{{names}}}"
    assert ("cref" in run_recipe(text, ["latex_figure_context_extractor_mapper"]).text) == cited


def test_markup_that_crashes_pythons_html_tools_does_not_crash_a_recipe():
    number = "&#" + "0" * 5000 + "65;"
    assert run_recipe(number, ["clean_html_mapper"]).text == "A"
    page = f"<table><tr><td>{number}<![what]>b"
    assert run_recipe(page, ["extract_tables_from_html_mapper"]).text == "Ab"
