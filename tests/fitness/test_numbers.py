"""The number reader takes a reply's result, or none: never another number that the reply holds."""

from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from metaopt.fitness.reading.marks import Unsure
from metaopt.fitness.reading.numbers import quantity_of
from metaopt.fitness.reading.results import result_in


def read(reply, decimal="."):
    try:
        return result_in(reply, decimal).value
    except Unsure:
        return None


def cases(text):
    return [case.strip() for line in text.strip().splitlines() for case in line.split(" ¦ ")]


NOTATION = {
    "13/4": r"3\frac{1}{4} ¦ 3 \tfrac14 ¦ 3 1/4 ¦ 3¼ ¦ \dfrac{13}{4} ¦ 3.25 ¦ ٣٫٢٥ ¦ ３．２５",
    "-13/4": r"-3\frac{1}{4} ¦ \frac{-13}{4} ¦ -\$3.25 ¦ $-3.25 ¦ −3.25 ¦ minus 3.25 ¦ x = -3.25",
    "20000": r"""20,\!000 ¦ 20\,000 ¦ 20{,}000 ¦ 20 000 ¦ 2 \times 10^{4} ¦ 2×10⁴ ¦ 2万
        $20K ¦ 20 mil""",
    "3/4": "three quarters ¦ Three-fourths ¦ three quarters of the cake",
    "1/2": "one half ¦ one-half",
    "120": "one hundred twenty ¦ a hundred and twenty ¦ ten dozen ¦ $120 [1] ¦ 120 pens.[2][3]",
    "2300045": "two million, three hundred thousand and forty-five",
    "42": r"""42\% ¦ 42^\circ ¦ 42\text{ cm}^2 ¦ 42 m/s ¦ \textbf{42} ¦ $42/hour ¦ 42kg ¦ 42°C
        ४२ ¦ ๔๒ ¦ 42個 ¦ forty-two ¦ 6 \cdot 7 = 42 ¦ \approx 42 ¦ 42 € ¦ *42* ¦ `42` ¦ 42nd""",
}
NO_NUMBER = r"""
    \ln 2 ¦ \log_2 8 ¦ ln(2) ¦ 6! ¦ 52! ¦ e^2 ¦ 2^{2} ¦ 2**2 ¦ 2² ¦ \pm 17 ¦ 17 ± 1 ¦ \frac{\pi}{2}
    3\sqrt3 ¦ \sqrt{2} ¦ √2 ¦ 2\pi ¦ 2x ¦ 2 x ¦ 3i ¦ x + 1 ¦ 1 - x ¦ x/2 ¦ 2/x ¦ f(2) ¦ x_2 ¦ |-2|
    x > 5 ¦ x \le 5 ¦ x \neq 5 ¦ (5, \infty) ¦ (2, 3) ¦ \lfloor 5 \rfloor ¦ 0.\overline{3} ¦ 0.33...
    5-7 ¦ 5 to 7 ¦ 3:30 ¦ 2024-01-05 ¦ 1.2.3 ¦ 1,5 ¦ 1/0 ¦ 1e99999 ¦ 1 in 6 ¦ 3 out of 4 ¦ 6 * 7
    x = 1 or x = 2 ¦ x = 3, y = 4 ¦ 5 hours 30 minutes ¦ 5 and a half ¦ 5 squared ¦ half of 10
    not 42 ¦ more than 42 ¦ 42 or more ¦ 42 or 43 ¦ 42 (or maybe 43) ¦ 5 Billionen ¦ 三分之2
    twenty first ¦ eight quarters ¦ three quarters of 12 ¦ three quarters of a million
    one hundred and two hundred ¦ hundred and twenty ¦ half a million ¦ two and three quarters
    2 hundred twenty ¦ a lot [1] ¦ five sixteenths
    over 42 ¦ 5C2 ¦ \{5\} ¦ x^2 - 12 = 0 ¦ 2x = 10 ¦ x \approx 1, x \approx 2
"""


@pytest.mark.parametrize("form", ["{}", "So 1 + 8 is 9.\n\\boxed{{{}}}", "9 - 1 = 8\nAnswer: {}"])
def test_notation_is_read_rightly_or_not_at_all(form):
    wanted = {c: Fraction(value) for value, text in NOTATION.items() for c in cases(text)}
    wanted |= dict.fromkeys(cases(NO_NUMBER))
    assert {case: read(form.format(case)) for case in wanted} == wanted


FORTY_TWO = r"""
    It is 42! ¦ well...42 ¦ 6 * 7 = 42 ¦ 6 sevens, so⏎⏎**42** ¦ 6 sevens. The answer is 42.
    6 sevens.⏎**Answer:** 42⏎I hope that the answer is useful. ¦ 6 sevens.⏎Final answer:⏎42 apples
    #### Step 1⏎6 sevens⏎#### 42 ¦ The answer is $\boxed{42}$, from 6 sevens. ¦ 6 sevens⏎A: 42
    {"steps": 3, "answer": 42} ¦ 6 sevens <answer>42</answer> in 2 steps ¦ ## Answer⏎42⏎⏎From 6 x 7
    She paid $10 and sold for $52.⏎⏎Her profit is **$42**. ¦ Each of 6 holds 7.⏎There are 42 in all.
    14 a year.⏎Answer: $42 after 3 years. ¦ The answer is 42 because 6 pies sell at $7.
    There are **42** melons. Each of the 6 crates holds 7. ¦ 42⏎⏎She sells 6 eggs at $7 each.
    There are 42 melons.⏎That is because each of the 6 crates holds 7.
    Answer: 42⏎⏎Note that the tempting answer is 10. ¦ Answer: 42. If the answer is 10, it fails.
    The answer is 41.⏎Wait, that missed 1. So there are 42. ¦ It is not 41, it is 42. ¦ 42, not 41
    Answer: First, 3 + 3 = 6.⏎Then 6 * 7 = 42. ¦ Answer: 6 * 7 = 42 tries (7 for each of 6 doors)
    1. Take 6.⏎2. Multiply by 7.⏎3. That leaves her with 42 eggs. ¦ She has 6 times 7, or 42 eggs.
    So there are 42 apples in the 3 boxes. ¦ If each holds 7, the crates hold 42. ¦ 42%, or 0.42
    He won 50 and lost 8, so he has 42 left. ¦ 42 days, or 6 weeks ¦ The 3-day pass costs $42.
    6乘7。答案是42。 ¦ 6×7なので、答えは４２です。
    6 곱하기 7. 정답은 42입니다. ¦ ٦ في ٧. الجواب: ٤٢
    Antwort: 42, denn 6 mal 7 ¦ 6 fois 7. La réponse est 42. ¦ Ответ: 42 (6 раз по 7) ¦ उत्तर: ४२
    Son 6 cajas de 7.⏎La respuesta es 42 manzanas en 6 cajas. ¦ - Total: 42 ¦ Result → 42
    Answer: 42 = 6 × 7 ¦ The total is 42. (There were 3 ways.) ¦ She has 42. This took 3 steps.
    The answer is 42.⏎Wait, let me check: 42 / 7 = 6. Yes.
    The answer is 41.⏎Wait, let me check: one is missing. So it is 42.
    {"answer": 42, "confidence": 0.9} ¦ {"finalAnswer": "42", "steps": [{"result": 6}]}
    Total: 42⏎⏎Double-check: 42 - 6 = 36 ¦ She needs to pay $42 for 6 glasses.
    It costs $42 [1].⏎⏎[1] Prices, 2020 ¦ He had 5, and the answer is [42]
    By the menu [1], it costs $42.
    Answer: 42⏎Tempting answer: 10 ¦ ```json⏎{"result": 6}⏎```⏎Times 7, the answer is 42.
"""
NO_RESULT = r"""
    The answer is not 42. ¦ It isn't 42 ¦ 42 is wrong. ¦ I don't think that the answer is 42.
    Die Antwort ist nicht 42. ¦ 答案不是42 ¦ 42ではありません ¦ It cannot be $\boxed{42}$ ¦ - 42
    \boxed{41} or \boxed{42} ¦ \boxed{41}, \boxed{42} ¦ It may be 41. Or maybe 42. ¦ 41⏎42
    6 * 7 = 42⏎Answer: unknown ¦ 6 * 7 = 42⏎\boxed{\text{none}} ¦ She has 6. Now we need to add the
    There are 42 boxes. I cannot tell how many are full. ¦ Liam is 16 and Vince is 9. ¦ No one knows
    Answer: 3 boxes hold 42 pens ¦ between 41 and 42 ¦ from 41 to 42 ¦ The answer is 6!
    It can't possibly be 42 ¦ Sorry, I cannot answer question 3. ¦ Error 429: too many requests
    There are 42 melons. Each of 6 crates holds 7. ¦ I cannot help with problem 12.
    The answer is 42 on Sundays, otherwise 36. ¦ {"answer": null, "confidence": 42}
"""


def test_the_result_is_found_among_the_working():
    replies = [case.replace("⏎", "\n") for case in cases(FORTY_TWO)]
    assert {reply: read(reply) for reply in replies} == dict.fromkeys(replies, 42)


def test_a_reply_that_commits_to_no_number_has_no_result():
    replies = [case.replace("⏎", "\n") for case in cases(NO_RESULT)]
    assert {reply: read(reply) for reply in replies} == dict.fromkeys(replies)


def test_a_decimal_comma_is_an_option():
    assert [read(reply, ",") for reply in ("1.234,5 €", r"3{,}5", "1.5")] == [1234.5, 3.5, None]


def test_a_quantity_knows_its_unit_and_its_precision():
    found = quantity_of(r"1.50 \text{ kilometres}")
    assert (found.value, found.unit, found.step) == (1.5, "km", Fraction(1, 100))
    assert not any(map(quantity_of, ["about 5", "5 or so", "2 apples, and a pear"]))


PIECES = [
    *"0123456789.,-/=^ \n{}()$*!e",
    r"\boxed{",
    r"\frac",
    "Answer:",
    " or ",
    " because ",
    "so",
]


@given(st.lists(st.sampled_from(PIECES), max_size=16).map("".join))
@settings(derandomize=True, max_examples=300, deadline=None, database=None)
def test_any_reply_has_a_result_or_is_unsure(reply):
    assert isinstance(read(reply), Fraction | None)
