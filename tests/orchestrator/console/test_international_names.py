import pytest
from playwright.sync_api import expect

from tests.support.international_teams import (
    CHINESE,
    FRENCH,
    GRAPH_TEAM,
    expect_graph_run,
    write_graph_team,
)

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def stack(launch_http_server, tmp_path_factory):
    return launch_http_server(write_graph_team(tmp_path_factory.mktemp("team")))


def test_a_team_whose_names_are_not_ascii_is_started_and_inspected(console, model):
    expected_answer = expect_graph_run(model)
    console.start_run("Count")
    expect(console.answer_panel).to_contain_text(expected_answer)
    expect(console.page.locator("main")).to_contain_text(GRAPH_TEAM)
    console.page.locator("button.node", has_text=CHINESE).click()
    console.page.reload()
    expect(console.turn_panel.locator("h2")).to_have_text(CHINESE)
    expect(console.open_tab("Usage")).to_contain_text(FRENCH)
