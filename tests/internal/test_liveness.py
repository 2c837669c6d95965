"""The liveness timeout setting."""

import math

import pytest

from coterie._internal.liveness import get_liveness_timeout
from coterie.errors import InvalidInput


@pytest.mark.parametrize(("value", "expected"), [("", 15), ("90.5", 90.5), ("0", math.inf)])
def test_the_timeout_can_be_raised_or_disabled(value, expected):
    assert get_liveness_timeout({"COTERIE_LIVENESS_TIMEOUT": value}) == expected


@pytest.mark.parametrize("value", ["1", "-5", "nan", "15s"])
def test_an_invalid_timeout_is_rejected(value):
    with pytest.raises(InvalidInput, match=f"COTERIE_LIVENESS_TIMEOUT={value}: expected"):
        get_liveness_timeout({"COTERIE_LIVENESS_TIMEOUT": value})
