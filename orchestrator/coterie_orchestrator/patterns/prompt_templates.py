"""Renders the Jinja templates in a pattern's `prompts` directory.

Replay compares the hash of each prompt, so a change to the rendered text of a prompt makes
`coterie replay` report a difference for every saved run that used it.
"""

from functools import lru_cache
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template


class PromptTemplates:
    def __init__(self, directory: Path) -> None:
        self._environment = Environment(
            loader=FileSystemLoader(directory),
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            auto_reload=False,
        )

    def render(self, name: str, language: str, /, **variables: object) -> str:
        """Render `NAME.LANGUAGE.j2`, or `NAME.j2` if there is no translation.

        The values of `variables` are never evaluated as templates.
        """
        template = _select_template(self._environment, name, language.partition("-")[0])
        return template.render(variables).strip()


@lru_cache(maxsize=256)
def _select_template(environment: Environment, name: str, language: str) -> Template:
    return environment.select_template([f"{name}.{language}.j2", f"{name}.j2"])
