from coterie_agent.tools.digests import ToolVersion


def test_only_the_order_of_an_enum_does_not_change_a_schemas_digest(tmp_path):
    first, reordered, changed = (
        ToolVersion({}, {"enum": values}, [], tmp_path).compute_digests("")
        for values in (["EUR", "USD"], ["USD", "EUR"], ["EUR", "BTC"])
    )
    assert first == reordered != changed
