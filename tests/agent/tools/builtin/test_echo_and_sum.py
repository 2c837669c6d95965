import pytest

from coterie.tools import ToolContext, ToolError
from coterie_agent.tools.builtin.echo_and_sum import echo, sum_numbers


async def test_echo_returns_its_inputs_and_params():
    output = await echo({"msg": "hi"}, ToolContext(params={"a": 1}))
    assert output == {"echo": {"msg": "hi"}, "params": {"a": 1}}


@pytest.mark.parametrize(
    ("numbers", "total"), [([], 0), ([2**70, 1], 2**70 + 1), ([0.1, 0.2], 0.3), ([1, 1.0], 2.0)]
)
def test_sum_is_exact(numbers, total):
    output = sum_numbers({"numbers": numbers}, ToolContext(params={"a": 1}))
    assert output == {"sum": total, "params": {"a": 1}} and type(output["sum"]) is type(total)


@pytest.mark.parametrize("numbers", [None, "12", [1, "2"], [True], [None], [[1]], [1e308] * 2])
def test_sum_rejects_non_numbers_and_overflow(numbers):
    with pytest.raises(ToolError, match="number"):
        sum_numbers({"numbers": numbers}, ToolContext())
