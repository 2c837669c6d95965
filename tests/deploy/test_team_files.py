"""Which files of a team's directory go into an image."""

from pathlib import Path

import pytest

from coterie._internal.rpc import credentials
from coterie.deploy.compose import ComposeProject
from coterie.deploy.team_files import TeamImageFiles
from coterie.errors import InvalidInput
from coterie.team import load_team
from tests.deploy.compose_helpers import render_compose_file, write_clerk_team

ROOT = Path(__file__).parents[2]


def test_an_image_gets_a_teams_code_and_none_of_its_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "dummy-crm-token")
    directory = tmp_path / "team"
    team = write_clerk_team(directory, tools=["crm:look_up"], secrets=["CRM_TOKEN"])
    for name, text in {
        "crm.py": "def look_up(): ...",
        "requirements.txt": "\ufeffCoterie[mcp]\r\nrequests\r\n",
        ".env": "A=1",
        "production.env": "A=1",
        "id": credentials.generate_private_key().decode(),
        "notes.txt": "The token is dummy-crm-token.",
        "large.csv": "",
        ".coterieignore": "*.csv\r\n",
    }.items():
        (directory / name).write_text(text)
    (directory / "outside").symlink_to(ROOT / "LICENSE")
    project = ComposeProject([load_team(team)], directory / "deploy")
    project.write_files()
    image_directory = directory / "deploy/teams/custom"
    assert {path.name for path in image_directory.iterdir()} == {
        "crm.py",
        "custom.json",
        "requirements.txt",
        "team.json",
    }
    assert (image_directory / "requirements.txt").read_text().split() == ["requests"]
    assert len(project.warnings) == 4
    assert load_team(image_directory / "team.json").agents == load_team(team).agents
    assert ComposeProject([load_team(team)], directory / "deploy").files == project.files


def test_a_secret_value_in_a_team_file_is_rejected(tmp_path, monkeypatch):
    monkeypatch.setenv("CRM_TOKEN", "dummy-crm-token")
    team = write_clerk_team(
        tmp_path / "team", instructions="Use dummy-crm-token", secrets=["CRM_TOKEN"]
    )
    with pytest.raises(
        InvalidInput, match="contains the value of CRM_TOKEN, which must not go into"
    ):
        render_compose_file(team, output_directory=tmp_path / "out")


@pytest.mark.parametrize(
    ("ignore_text", "excluded_name", "included_name"),
    [
        ("*.csv", "data/2020/rows.csv", "data/token.py"),
        ("data/**/*.csv", "data/2020/rows.csv", "rows.csv"),
        ("/login.txt", "login.txt", "nested/login.txt"),
        ("\ufeff  private/  \r\n", "nested/private/login.txt", "private"),
        ("# notes.txt\nlogin.txt", "login.txt", "# notes.txt"),
        ("*.txt\n!notes.txt", "login.txt", "notes.txt"),
        ("!.netrc", ".netrc", "notes.txt"),
        ("!server.key", "server.key", "notes.txt"),
    ],
)
def test_the_ignore_file_has_gitignore_syntax_and_cannot_include_a_secret(
    tmp_path, ignore_text, excluded_name, included_name
):
    team = load_team(write_clerk_team(tmp_path))
    (tmp_path / ".coterieignore").write_text(ignore_text)
    for name in (excluded_name, included_name):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("text")
    selection = TeamImageFiles(team, tmp_path / "out")
    assert selection.files.keys() == {"custom.json", "team.json", included_name}


@pytest.mark.parametrize(
    ("content", "cause"), [("*.csv".encode("utf-16"), "not UTF-8"), (b"data\\", "Invalid")]
)
def test_an_unreadable_ignore_file_is_rejected(tmp_path, content, cause):
    team = load_team(write_clerk_team(tmp_path))
    (tmp_path / ".coterieignore").write_bytes(content)
    with pytest.raises(InvalidInput, match=f"coterieignore.*{cause}"):
        TeamImageFiles(team, tmp_path / "out")


@pytest.mark.parametrize(
    ("base_url", "warning_count"),
    [
        ("http://localhost/v1", 1),
        ("http://127.0.0.1:8000/v1", 1),
        ("https://[::1]:8000", 1),
        ("http://model.test/localhost:80", 0),
        ("http://[malformed/v1", 0),
    ],
)
def test_a_loopback_model_url_produces_a_warning(tmp_path, base_url, warning_count):
    team = load_team(write_clerk_team(tmp_path, model={"base_url": base_url}))
    assert len(TeamImageFiles(team, tmp_path / "out").warnings) == warning_count
