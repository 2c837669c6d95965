"""Builds the teams and compose files that the deployment tests inspect."""

import yaml

from coterie.deploy.compose import ComposeProject
from coterie.team import load_team
from tests.support.helpers import write_team


def render_compose_file(*teams, output_directory, replica_count=0):
    project = ComposeProject(
        [load_team(team) for team in teams], output_directory, "", replica_count
    )
    return yaml.safe_load(project.files["compose.yaml"])


def write_clerk_team(directory, name="custom", **agent):
    directory.mkdir(exist_ok=True)
    return write_team(directory, name, agents={"clerk": agent}, pattern={"kind": "graph"})
