import pytest
from hypothesis import given
from hypothesis import strategies as st

from coterie_orchestrator.patterns.plan_execute.number_check import find_unsupported_numbers


@pytest.mark.parametrize(
    ("answer", "source", "unsupported"),
    [
        ("It is 398.", "17 * 23 + 7 = 398", []),
        ("It is 39.", "398", ["39"]),
        ("$1,200,000.00", "1200000", []),
        ("6.5 million", "6500000", []),
        ("7.5 million", "6500000", ["7.5 million"]),
        ("about 3.33, or 33%", "3.33333 and 0.3333", []),
        ("3.34", "3.33333", ["3.34"]),
        ("1. Look\n2. Leap with an H2O", "", []),
        ("结果是398。", "391", ["398"]),
        ("1.5e+20", "150000000000000000000", []),
        (str(10**40 + 1), str(10**40), [str(10**40 + 1)]),
    ],
)
def test_numbers_need_a_source(answer, source, unsupported):
    assert find_unsupported_numbers(answer, [source]) == unsupported


@given(st.text("0123456789.,e-% ٣a"))
def test_a_text_supports_itself(text):
    assert find_unsupported_numbers(text, [text]) == []
