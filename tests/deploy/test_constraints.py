import importlib.metadata
import re
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def test_the_constraints_pin_every_transitive_dependency():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    assert all(re.fullmatch(r"[a-z0-9-]+==[\w.]+( ; [^/]+)?", line) for line in lines)
    pins = {
        pin.name: next(iter(pin.specifier)).version
        for pin in map(Requirement, lines)
        if not pin.marker or pin.marker.evaluate()
    }
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    pending, visited = [Requirement(line) for group in groups for line in group], set()
    while pending:
        requirement = pending.pop()
        name = canonicalize_name(requirement.name)
        assert name in pins and requirement.specifier.contains(pins[name], prereleases=True), (
            requirement
        )
        for extra in {"", *requirement.extras} - {
            extra for visited_name, extra in visited if visited_name == name
        }:
            visited.add((name, extra))
            dependencies = map(Requirement, importlib.metadata.requires(name) or ())
            pending += [
                dependency
                for dependency in dependencies
                if not dependency.marker or dependency.marker.evaluate({"extra": extra})
            ]
