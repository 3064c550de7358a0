import pytest

from metaopt.cdr import run_recipe
from metaopt.cdr.answers import format_answer, parse_answer
from metaopt.cdr.failures import classify
from metaopt.cdr.metrics import AnswerMetrics, Reference
from metaopt.cdr.rows import TaskRow

TEXT = "Mail ana@example.org now. Mail bo@example.org now.\nHost 192.0.2.1 is down."
EMAIL, IP, LENGTH = "clean_email_mapper", "clean_ip_mapper", "text_length_filter"


def row_of(*names, min_len=60, **fields):
    params = {LENGTH: {"min_len": min_len}}
    result = run_recipe(TEXT, [(name, params.get(name)) for name in names])
    values = {
        "instance_id": "a",
        "input_text": TEXT,
        "operator_sequence": names,
        "filter_params_by_name": params,
        "reference_status": result.status,
        "reference_text": result.text,
    }
    return TaskRow.model_validate(values | fields)


def failure_of(row, response):
    return classify(
        AnswerMetrics(Reference(row), parse_answer(response, row.output_format)), response
    )


def keep(text):
    return format_answer("KEEP", text)


def after(*names):
    return run_recipe(TEXT, names).text


@pytest.mark.parametrize(
    ("recipe", "response", "fault", "step"),
    [
        ((EMAIL, LENGTH, IP), keep(after(EMAIL, IP)), "threshold_error", 2),
        ((LENGTH, EMAIL), format_answer("DROP", TEXT), "threshold_error", 1),
        ((EMAIL, IP), keep(after(EMAIL)), "missed_operator", 2),
        (("clean_links_mapper", EMAIL), keep(TEXT), "missed_operator", 1),
        ((IP, EMAIL), keep(after(IP).replace("ana@example.org", "")), "under_application", 2),
        ((EMAIL, IP), keep(after(EMAIL, IP).replace("is down", "")), "over_application", None),
        ((LENGTH, EMAIL), format_answer("DROP", after(EMAIL)), "wrong_order", 1),
        ((EMAIL, LENGTH, IP), format_answer("DROP", after(EMAIL, IP)), "continued_after_drop", 2),
        ((EMAIL, IP), keep(after(EMAIL, IP).replace("\n", " ")), "formatting_drift", None),
        ((EMAIL, IP), keep("Please send mail twice. The server has failed."), "rewrite", None),
        ((EMAIL, IP), keep(after(EMAIL, IP))[:-5], "parse_error", None),
        ((EMAIL, LENGTH), after(EMAIL), "parse_error", None),
        ((EMAIL, IP), after(EMAIL), "missed_operator", 2),
    ],
)
def test_a_fault_is_named_with_its_step(recipe, response, fault, step):
    failure = failure_of(row_of(*recipe), response)
    assert (failure.fault, failure.step) == (fault, step)


def test_faults_that_give_the_same_answer_are_all_named():
    failure = failure_of(row_of(EMAIL, LENGTH), keep(after(EMAIL)))
    assert (failure.fault, failure.also) == ("threshold_error", ("wrong_order",))


def test_feedback_gives_the_statistic_the_bound_and_a_short_diff():
    text = str(failure_of(row_of(EMAIL, LENGTH, IP), keep(after(EMAIL, IP))))
    assert "step 2 (text_length_filter) measures 45 there and keeps 60 or more" in text
    assert "Host 192.0.2.1 is down.'\n     got '" in text


def test_feedback_stays_short_for_a_huge_answer():
    assert len(str(failure_of(row_of(EMAIL), keep("other words. " * 50_000)))) < 1500


def test_released_rows_without_thresholds_are_replayed_too():
    row = row_of(EMAIL, LENGTH, IP, filter_params_by_name=None)
    assert failure_of(row, format_answer("DROP", after(EMAIL, IP))).fault == "continued_after_drop"
    assert "measures 45 there, so" in failure_of(row, keep(after(EMAIL, IP))).explanation


def test_no_step_is_blamed_when_the_operators_do_not_reproduce_the_reference():
    failure = failure_of(row_of(EMAIL, reference_text="Host is down."), keep(TEXT))
    assert (failure.fault, failure.step) == ("under_application", None)


def test_a_row_with_parameters_unknown_to_the_operators_still_gets_feedback():
    row = row_of(LENGTH, filter_params_by_name={LENGTH: {"cutoff": 60}})
    assert failure_of(row, format_answer("DROP", TEXT)).fault == "threshold_error"


def test_json_feedback_names_the_fields_that_differ():
    row = row_of(reference_text='{"a": 1, "b": 2}', output_format="json")
    assert failure_of(row, '{"b": 2, "a": 1}') is None
    assert failure_of(row, "no idea").fault == "parse_error"
    assert failure_of(row, '{"a": 1, "b": 3}').diff == "'b': expected '2', got '3'"
