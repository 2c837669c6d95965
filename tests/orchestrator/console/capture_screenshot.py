"""Updates docs/images/console.png: `python -m tests.orchestrator.console.capture_screenshot`."""

import os
import tempfile

from coterie.launcher import Stack
from coterie.testing import ScriptedModel
from tests.orchestrator.console.console_page import ConsolePage, launch_chromium
from tests.orchestrator.console.scripted_runs import script_magentic_run
from tests.support.doc_examples import DOCS_DIRECTORY
from tests.support.fake_services import FakeOpenMeteo


def main():
    with (
        ScriptedModel() as model,
        FakeOpenMeteo() as open_meteo,
        tempfile.TemporaryDirectory() as data_directory,
    ):
        environ = os.environ | model.environ | open_meteo.env | {"COTERIE_HOME": data_directory}
        with (
            Stack(["trip"], environ=environ, http="127.0.0.1:0") as stack,
            launch_chromium() as browser,
        ):
            run = stack.client().run(**script_magentic_run(model, delay_scale=1))
            console = ConsolePage(browser.new_page(viewport={"width": 1330, "height": 924}), stack)
            console.open_run(run.id, "?turn=round-2/budget")
            console.page.screenshot(path=DOCS_DIRECTORY / "images" / "console.png")


if __name__ == "__main__":
    main()
