"""Arithmetic on fractions of bounded size, which tracks whether a result was rounded."""

import math
from decimal import Context, Decimal
from fractions import Fraction

from coterie.tools import ToolError

MAX_DIGITS = 1000
MAX_EXPONENT = 10**9
_MAX_MAGNITUDE = 10**MAX_DIGITS
_WORKING_CONTEXT = Context(prec=60)
_DISPLAY_CONTEXT = Context(prec=15)
_MAX_EXACT_DISPLAY_DIGITS = 60


def build_range_error() -> ToolError:
    return ToolError(f"The number is too large or too small: the limit is {MAX_DIGITS} digits.")


class Calculation:
    """The state of one evaluation. `is_rounded` becomes True when any operation is inexact."""

    def __init__(self) -> None:
        self.is_rounded = False

    def enforce_bounds(self, value: Fraction) -> Fraction:
        if abs(value) >= _MAX_MAGNITUDE or 0 < abs(value) * _MAX_MAGNITUDE < 1:
            raise build_range_error()
        if value.denominator > _MAX_MAGNITUDE:
            return self.from_approximation(_to_decimal(value, _WORKING_CONTEXT))
        return value

    def from_approximation(self, value: Decimal) -> Fraction:
        self.is_rounded = True
        return Fraction(value)

    def remove_rounding_noise(self, value: Fraction) -> Fraction:
        """Round off the last digits of an inexact value, so that floor(sqrt(2)^2) is 2."""
        return Fraction(_to_decimal(value, Context(prec=45))) if self.is_rounded else value

    def raise_to_power(self, base: Fraction, exponent: Fraction) -> Fraction:
        if base == 0:
            return base ** ((exponent > 0) - (exponent < 0))
        if base < 0:
            if exponent.denominator % 2 == 0:
                raise ToolError("That root of a negative number is not a real number.")
            return self.raise_to_power(-base, exponent) * (-1 if exponent.numerator % 2 else 1)
        numerator_log, denominator_log = math.log10(base.numerator), math.log10(base.denominator)
        if (
            abs(exponent) > MAX_EXPONENT
            or abs(exponent * (numerator_log - denominator_log)) > MAX_DIGITS + 1
        ):
            raise build_range_error()
        if abs(exponent) * max(numerator_log, denominator_log) <= 2 * MAX_DIGITS:
            numerator_root, denominator_root = (
                _find_integer_root(term, exponent.denominator) for term in base.as_integer_ratio()
            )
            if numerator_root and denominator_root:
                return Fraction(numerator_root, denominator_root) ** exponent.numerator
        return self.from_approximation(
            _WORKING_CONTEXT.power(
                _to_decimal(base, _WORKING_CONTEXT), _to_decimal(exponent, _WORKING_CONTEXT)
            )
        )

    def round_half_up(self, value: Fraction, decimal_places: Fraction = Fraction(0)) -> Fraction:
        """Round ties away from zero, as spreadsheets do."""
        if decimal_places.denominator != 1 or abs(decimal_places) > MAX_DIGITS:
            raise ToolError("round takes a whole number of places, as in round(2.345, 2).")
        step = Fraction(10) ** -decimal_places.numerator
        magnitude = (
            math.floor(abs(self.remove_rounding_noise(value)) / step + Fraction(1, 2)) * step
        )
        return -magnitude if value < 0 else magnitude

    def format_result(self, value: Fraction) -> str:
        if not self.is_rounded:
            if value.denominator == 1:
                return str(value)
            decimal = _to_decimal(value, Context(prec=_MAX_EXACT_DISPLAY_DIGITS))
            if decimal == value:
                return _format_decimal(decimal)
        text = _format_decimal(_to_decimal(value, _DISPLAY_CONTEXT))
        if self.is_rounded or len(str(value)) > _MAX_EXACT_DISPLAY_DIGITS:
            return f"{text} (rounded)"
        return f"{text} (rounded; exactly {value})"


def _to_decimal(value: Fraction, context: Context) -> Decimal:
    return context.divide(value.numerator, value.denominator)


def _format_decimal(value: Decimal) -> str:
    value = _WORKING_CONTEXT.normalize(value)
    return f"{value:f}" if -20 < value.adjusted() < _DISPLAY_CONTEXT.prec else f"{value:e}"


def _find_integer_root(number: int, degree: int) -> int | None:
    """Use Newton's method. Return `None` if the root is not an integer."""
    if number == 1 or degree == 1:
        return number
    if degree >= number.bit_length():
        return None
    root: int = 1 << -(-number.bit_length() // degree)
    while (next_root := ((degree - 1) * root + number // root ** (degree - 1)) // degree) < root:
        root = next_root
    return root if root**degree == number else None
