"""A page object for the console in headless Chromium."""

import contextlib
import shutil

from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@contextlib.contextmanager
def launch_chromium():
    executable_path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert executable_path, "the console tests require chromium on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable_path)


class ConsolePage:
    """A signed-in page that records its errors and its requests."""

    def __init__(self, page, stack):
        self.page, self.url = page, f"http://{stack.http_address}/"
        self.errors, self.request_urls = [], []
        page.on("pageerror", lambda error: self.errors.append(error.stack))
        page.on("console", self._record_console_error)
        page.on("request", lambda request: self.request_urls.append(request.url))
        page.goto(f"{self.url}#token={stack.token}")
        page.get_by_label("Task").wait_for()

    def _record_console_error(self, message):
        # The page handles failed requests itself. Content security policy violations are recorded.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            self.errors.append(message.text)

    def open_run(self, run_id, query=""):
        self.page.goto(f"{self.url}#/runs/{run_id}{query}")
        expect(self.page.locator(".about")).to_contain_text(run_id)

    def start_run(self, task):
        self.page.get_by_label("Task").fill(task)
        self.click_button("Start run")

    def click_button(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def open_tab(self, name):
        self.page.get_by_role("tab", name=name).click()
        return self.page.get_by_role("tabpanel", name=name)

    def get_metric(self, name):
        return self.page.locator(".figures div", has_text=name).locator("dd")

    def expect_state(self, state):
        expect(self.page.locator(".about .badge")).to_have_text(state)

    @property
    def turn_panel(self):
        return self.page.get_by_role("complementary", name="Turn")

    @property
    def answer_panel(self):
        return self.page.get_by_role("region", name="Answer")
