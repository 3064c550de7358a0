import pytest

from metaopt.reasoning import TAGS, answer_in, without_leading_reasoning, without_reasoning


@pytest.mark.parametrize(
    "reply",
    [
        *(f"{opener}Cusco?{closer}Lima" for opener, closer in TAGS.items()),
        "\n<think>\n\n</think>\n\nLima\n",
        "[THINK]Cusco?[/THINK]Lima",
        "Cusco? The template opened this block.\n</think>\n\nLima",
        "Cusco?</think>Lima",
        "<think>One ``` turn.</think>\n<think>And ``` another.</think>\nLima",
        "Li<think>Cusco?</think>ma",
        "Lima\n<thinking>Or Cusco?</thinking>",
    ],
)
def test_reasoning_is_taken_off(reply):
    assert answer_in(reply) == ("Lima", False)


@pytest.mark.parametrize(
    "reply", ["<think>Lima", " <think>", "Lima\n<think>No,", "<think>a</think> <think>Lima"]
)
def test_an_unclosed_block_is_no_answer(reply):
    assert answer_in(reply) == ("", True)


@pytest.mark.parametrize(
    "reply",
    [
        " Lima \n",
        "Reasoning goes between `<think>` and `</think>`.",
        "The <think> tag opens it.",
        "The </think> tag closes it.",
        'print(reply.split("</think>")[1])',
        "```xml\n<think>\nAn example.\n</think>\n```",
        '{"log": "It said <think>so</think>."}',
    ],
)
def test_a_tag_that_is_only_spoken_of_stays(reply):
    assert without_reasoning(reply) == reply


def test_an_editor_may_write_tags_after_its_own_reasoning():
    edit = "Write:\n<think>steps</think>"
    assert without_leading_reasoning(f"<think>Hm.</think>{edit}") == edit
    assert without_leading_reasoning(edit) == edit
