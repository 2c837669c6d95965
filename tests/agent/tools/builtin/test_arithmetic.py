import contextlib
import operator
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coterie.tools import ToolError
from coterie_agent.tools.builtin.arithmetic import do_math

seeded = settings(derandomize=True, deadline=None, database=None)

EXPECTED_RESULTS = {
    "17 * 23 + 7": "398",
    "17 × 23 − 10 ÷ 4": "388.5",
    "17x23 = ?": "391",
    "（１＋２）＊３": "9",
    "0.1 + 0.2": "0.3",
    "1.10 * 3": "3.3",
    "2^3^2": "512",
    "-2**2": "-4",
    "2^-2": "0.25",
    "12² + 10⁻¹": "144.1",
    "2**100": "1267650600228229401496703205376",
    "1e3 + .5 + 1_000": "2000.5",
    "$1,234,567.50 * 2": "2469135",
    "15% of 200": "30",
    "200 * (1 + 15%)": "230",
    "200 * 15% - 3": "27",
    "17 % 5 + 17 mod 5 + 17 // 5": "7",
    "10 % -3": "-2",
    "math.sqrt(144) + √0.25": "12.5",
    "(-27)^(1/3)": "-3",
    "pow(16, 0.75)": "8",
    "round(2.5) + round(-0.5)": "2",
    "round(2.675, 2)": "2.68",
    "round(1250, -2)": "1300",
    "max(1,2) + min(3, 4) + abs(-5) + sum(1, 2) + floor(-1.5) + ceil(1.2)": "13",
    "1/3": "0.333333333333333 (rounded; exactly 1/3)",
    "1/3 * 3": "1",
    "sqrt(3)": "1.73205080756888 (rounded)",
    "floor(sqrt(2)^2)": "2 (rounded)",
    "2 * pi": "6.28318530717959 (rounded)",
    "(1 + 0.05/365)^3650": "1.64866481376547 (rounded)",
}

EXPECTED_ERRORS = {
    "9**9**9": "too large",
    "9**9**9**9": "too large",
    "0.1^99999": "too small",
    "1e999999999": "too large",
    "10^999 * 10": "too large",
    "round(1, 10^99)": "whole number of places",
    "(" * 100 + "1" + ")" * 100: "nests",
    "-" * 500 + "1": "nests",
    "1+" * 2000 + "1": "characters",
    "1/0": "divides by zero",
    "0^-1": "divides by zero",
    "5 mod 0": "divides by zero",
    "sqrt(-1)": "not a real number",
    "391 + departments": "'departments' is a word.*find that number first",
    "__import__('os')": "unknown",
    "3,5 + 1": "decimal point",
    "0,125": "decimal point",
    "1,2345": "decimal point",
    "1.234,56": "decimal point",
    "max(1,234)": "one number or several",
    "1 000 + 1": "operator",
    "1.2.3": "operator",
    "6/2(1+2)": "operator",
    "200 + 15%": "what the percentage is of",
    "0x10": "base ten",
    "1½": "cannot be used",
    "2 + 2 = 5": "no = sign",
    "(1 + 2": r"\) is missing",
    "sqrt(1, 2)": "cannot take 2",
    "": "number is missing",
}


@pytest.mark.parametrize("expression", EXPECTED_RESULTS)
def test_an_expression_evaluates_to_the_expected_result(expression):
    assert do_math(expression) == EXPECTED_RESULTS[expression]


@pytest.mark.parametrize("expression", EXPECTED_ERRORS, ids=lambda text: text[:20])
def test_an_invalid_expression_raises_an_actionable_error(expression):
    with pytest.raises(ToolError, match=EXPECTED_ERRORS[expression]):
        do_math(expression)


OPERATORS = {"+": operator.add, "−": operator.sub, "×": operator.mul, "/": operator.truediv}


def combine_expressions(parts):
    (left, left_value), symbol, (right, right_value) = parts
    return (
        (f"({left} {symbol} {right})", OPERATORS[symbol](left_value, right_value))
        if right_value
        else (left, left_value)
    )


numbers = st.decimals(-(10**5), 10**5, places=2).map(
    lambda number: (f"{number:,}", Fraction(number))
)
expressions = st.recursive(
    numbers,
    lambda inner: st.tuples(inner, st.sampled_from(list(OPERATORS)), inner).map(
        combine_expressions
    ),
    max_leaves=6,
)


@seeded
@given(expressions)
def test_a_result_is_exact_or_marked_as_rounded(case):
    expression, expected = case
    number_text, _, suffix = do_math(expression).partition(" ")
    assert (Fraction(number_text) != expected) == ("rounded" in suffix)
    assert abs(Fraction(number_text) - expected) <= abs(expected) / 10**14


@seeded
@given(st.integers(1, 10**40), st.integers(2, 9))
def test_a_root_inverts_a_power(number, degree):
    assert do_math(f"({number}^{degree})^(1/{degree})") == str(number)


FRAGMENTS = [*"09.,e+-*/^%()²√ ", "999", "1e999", "1e-999", "sqrt(", "round(", "pi", "//", "٣"]


@settings(seeded, max_examples=400)
@given(st.text() | st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_any_text_returns_a_number_or_raises_tool_error(text):
    with contextlib.suppress(ToolError):
        assert abs(Fraction(do_math(text).split()[0])) <= 10**1000
