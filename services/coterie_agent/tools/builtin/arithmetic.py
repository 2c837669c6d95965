"""The `do_math` tool: evaluates arithmetic expressions in the notations that models use."""

import math
import operator
import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from coterie.tools import ToolError, tool
from coterie_agent.tools.builtin.exact_arithmetic import MAX_DIGITS, Calculation, build_range_error

MAX_EXPRESSION_LENGTH = 2000
MAX_NESTING_DEPTH = 40

_PI = Decimal("3.14159265358979323846264338327950288419716939937510582097494")
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: chr(code) for code in range(0x21, 0x7F)}
_SYMBOLS_TO_ASCII = str.maketrans("×·⋅∗÷∕−–[]", "****//--()", "$€£¥₹`")
_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_SUPERSCRIPTS_TO_ASCII = str.maketrans(_SUPERSCRIPTS, "0123456789-")
_TOKEN_ALIASES = {"**": "^", "x": "*", "of": "*", "π": "pi"}
_TOKEN = re.compile(
    r"""
      (?P<number> (?: [1-9]\d{0,2} (?:,\d{3})+ (?!\d) | \d+ (?:_\d+)* | (?=\.\d) )
                  (?:\.\d*)? (?:e[-+]?\d+)? )
    | (?P<modulo> % (?=\s*[\d.(]) | (?<=\s) % (?=\s*[-+][\d.(]) )
    | x(?=\d) | [^\W\d] \w* | \*\* | // | \S
    """,
    re.VERBOSE,
)
_MULTIPLICATIVE_OPERATORS: dict[str, Callable[[Fraction, Fraction], Fraction | int]] = {
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "mod": operator.mod,
}
_FUNCTION_NAMES = ("sqrt", "abs", "round", "floor", "ceil", "min", "max", "sum", "pow")
_SYNTAX_HINT = "Use numbers, + - * / ^ and brackets, as in (2 + 3) * 4.5."


@tool(repeatable=True)
def do_math(expression: str) -> str:
    """Work out an arithmetic expression exactly, such as (2 + 3) * 4.5. Numbers only, no words."""
    if len(expression) > MAX_EXPRESSION_LENGTH:
        raise ToolError(
            f"The expression is over {MAX_EXPRESSION_LENGTH} characters. Work it out in parts."
        )
    parser = _ExpressionParser(_tokenize_expression(expression))
    try:
        value = parser.parse_sum()
    except ZeroDivisionError:
        raise ToolError("The expression divides by zero.") from None
    parser.expect_token("")
    return parser.calculation.format_result(value)


def _tokenize_expression(expression: str) -> list[str]:
    text = (
        expression.translate(_FULL_WIDTH_TO_ASCII)
        .translate(_SYMBOLS_TO_ASCII)
        .lower()
        .replace("math.", "")
    )
    text = re.sub(
        f"[{_SUPERSCRIPTS}]+",
        lambda match: f"^({match[0].translate(_SUPERSCRIPTS_TO_ASCII)})",
        text,
    )
    if re.search(r"\b0x\d", text):
        raise ToolError("Write numbers in base ten, and * for times.")
    return [
        "mod" if match["modulo"] else _TOKEN_ALIASES.get(match[0], match[0])
        for match in _TOKEN.finditer(text.rstrip("=? \t\r\n"))
    ]


def _is_number(token: str) -> bool:
    return token.removeprefix(".")[:1].isdecimal()


class _ExpressionParser:
    """A recursive descent parser that evaluates as it parses, lowest precedence first."""

    def __init__(self, tokens: list[str]) -> None:
        self.calculation = Calculation()
        self._tokens = [*tokens, ""]
        self._index = 0
        self._depth = 0
        self._in_arguments = False

    def parse_sum(self) -> Fraction:
        value, first_is_percent = self._parse_term()
        while sign := self._accept_token("+", "-"):
            term, is_percent = self._parse_term()
            # 200 + 15% is ambiguous: 230 or 200.15. If the left operand is 1, both agree.
            if is_percent != first_is_percent and value != 1:
                raise ToolError("Say what the percentage is of, as in 200 + 200 * 15%.")
            value = self.calculation.enforce_bounds(value + term if sign == "+" else value - term)
        return value

    def expect_token(self, token: str) -> None:
        if self._tokens[self._index] != token:
            raise self._build_syntax_error(after_value=True)
        self._index += 1

    def _parse_term(self) -> tuple[Fraction, bool]:
        """Return the value of a product, and whether it is a bare percentage."""
        value = self._parse_factor()
        is_percent = self._tokens[self._index - 1] == "%"
        while symbol := self._accept_token(*_MULTIPLICATIVE_OPERATORS):
            product = _MULTIPLICATIVE_OPERATORS[symbol](value, self._parse_factor())
            value = self.calculation.enforce_bounds(Fraction(product))
            is_percent = False
        return value, is_percent

    def _parse_factor(self) -> Fraction:
        self._depth += 1
        if self._depth > MAX_NESTING_DEPTH:
            raise ToolError(
                f"The expression nests over {MAX_NESTING_DEPTH} deep. Work it out in parts."
            )
        if sign := self._accept_token("+", "-"):
            value = self._parse_factor() * (-1 if sign == "-" else 1)
        elif self._accept_token("√"):
            value = self._apply_function("sqrt", [self._parse_factor()])
        else:
            value = self.calculation.enforce_bounds(self._parse_atom())
            if self._accept_token("%"):
                value /= 100
            if self._accept_token("^"):
                value = self.calculation.raise_to_power(value, self._parse_factor())
        self._depth -= 1
        return self.calculation.enforce_bounds(value)

    def _parse_atom(self) -> Fraction:
        if _is_number(self._tokens[self._index]):
            return self._parse_number()
        if self._accept_token("pi"):
            return self.calculation.from_approximation(_PI)
        if self._accept_token("("):
            value = self.parse_sum()
            self.expect_token(")")
            return value
        if name := self._accept_token(*_FUNCTION_NAMES):
            return self._apply_function(name, self._parse_arguments(name))
        raise self._build_syntax_error(after_value=False)

    def _parse_number(self) -> Fraction:
        token = self._tokens[self._index]
        self._index += 1
        if "," in token and self._in_arguments:
            raise ToolError(
                f"{token} could be one number or several. Write numbers without commas,"
                " and put a space after each comma between them."
            )
        if abs(int(token.partition("e")[2] or 0)) > MAX_DIGITS:
            raise build_range_error()
        return Fraction(token.replace(",", ""))

    def _parse_arguments(self, name: str) -> list[Fraction]:
        if not self._accept_token("("):
            raise ToolError(f"Put brackets after {name}, as in {name}(...).")
        was_in_arguments, self._in_arguments = self._in_arguments, True
        arguments = [self.parse_sum()]
        while self._accept_token(","):
            arguments.append(self.parse_sum())
        self.expect_token(")")
        self._in_arguments = was_in_arguments
        return arguments

    def _apply_function(self, name: str, arguments: list[Fraction]) -> Fraction:
        match name, arguments:
            case "sqrt", [value]:
                return self.calculation.raise_to_power(value, Fraction(1, 2))
            case "pow", [base, exponent]:
                return self.calculation.raise_to_power(base, exponent)
            case "abs", [value]:
                return abs(value)
            case "round", [_] | [_, _]:
                return self.calculation.round_half_up(*arguments)
            case "floor", [value]:
                return Fraction(math.floor(self.calculation.remove_rounding_noise(value)))
            case "ceil", [value]:
                return Fraction(math.ceil(self.calculation.remove_rounding_noise(value)))
            case "min", _:
                return min(arguments)
            case "max", _:
                return max(arguments)
            case "sum", _:
                return sum(arguments, Fraction(0))
        raise ToolError(f"{name} cannot take {len(arguments)} number(s).")

    def _accept_token(self, *expected_tokens: str) -> str:
        token = self._tokens[self._index]
        if token not in expected_tokens:
            return ""
        self._index += 1
        return token

    def _build_syntax_error(self, *, after_value: bool) -> ToolError:
        token = self._tokens[self._index]
        if not token:
            return ToolError(
                f"{'A ) is' if after_value else 'A number is'} missing. {_SYNTAX_HINT}"
            )
        if token == ",":
            return ToolError("Write numbers without commas and with a decimal point: 1234.5.")
        if token == "=":
            return ToolError("Give only the expression to work out, with no = sign.")
        if after_value and (_is_number(token) or token in ("(", "pi", "√", *_FUNCTION_NAMES)):
            return ToolError(f"An operator such as * is missing before {token[:40]!r}.")
        if token.isidentifier():
            if self._tokens[self._index + 1] == "(" and not after_value:
                return ToolError(f"{token[:40]!r} is unknown. Use {', '.join(_FUNCTION_NAMES)}.")
            return ToolError(
                f"{token[:40]!r} is a word, not a number. If it stands for a number, find that"
                f" number first and write it in its place. {_SYNTAX_HINT}"
            )
        return ToolError(f"{token[:40]!r} cannot be used there. {_SYNTAX_HINT}")
