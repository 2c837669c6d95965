import pytest

from coterie.tools import ToolError
from tests.support.sandbox_projects import PASSING_TEST, requires_bubblewrap, run_project_tests

ADD_FUNCTION = "def add(a, b): return a + b"
UNITTEST_SOURCE = """
import unittest
from calc import add
class Adding(unittest.TestCase):
    def test_add(self):
        for n in (1, 2):
            with self.subTest(n): self.assertEqual(add(n, 1), n + 1)
if __name__ == "__main__": unittest.main()
"""
SUBPROCESS_TEST = """
import subprocess
def test_program(): assert subprocess.check_output(["python", "src/main.py"]) == b"3\\n"
"""
CASES = {
    "pytest and unittest styles, in a subdirectory": (
        {
            "app/src/calc.py": "\ufeff" + ADD_FUNCTION + "\r\n",
            "app/src/main.py": "from calc import add; print(add(1, 2))",
            "app/tests/test_calc.py": UNITTEST_SOURCE,
            "app/tests/more/test_calc.py": SUBPROCESS_TEST,
        },
        "passed: 2 passed.",
    ),
    "a subtest fails, regardless of the project's pytest options": (
        {
            "calc.py": "add = lambda a, b: 2",
            "tests.py": UNITTEST_SOURCE,
            "pytest.ini": "[pytest]\naddopts=--co",
        },
        "failed: 1 failed.",
    ),
    "a syntax error that no test imports": (
        {"main.py": "def (", "test_a.py": PASSING_TEST},
        "failed: There is a syntax error in main.py.",
    ),
    "project modules cannot be imported": (
        {
            "calc.py": ADD_FUNCTION,
            "test_a.py": "from calc import subtract",
            "test_cart.py": "import cart",
            "test_c.py": "import absent_library",
        },
        "failed: 2 failed, 1 could not run.",
    ),
    "a missing library": (
        {"app.py": "import absent_library", "test_app.py": "import app", "test_b.py": PASSING_TEST},
        "untested: The sandbox lacks the module absent_library: 1 passed, 1 could not run.",
    ),
    "a missing library in a conftest": (
        {"conftest.py": "import absent_library", "test_a.py": PASSING_TEST},
        "untested: The sandbox lacks the module absent_library: 1 could not run.",
    ),
    "a missing library does not mask a failure": (
        {
            "test_a.py": "def test_a(subtests):\n with subtests.test(): assert False\n"
            " import absent_library"
        },
        "failed: 1 failed.",
    ),
    "no tests": ({"test_a.py": ADD_FUNCTION}, "untested: No tests were found among the files."),
    "all skipped": (
        {"test_a.py": "import pytest\ndef test_a(): pytest.skip()"},
        "untested: Every test was skipped.",
    ),
    "a fake summary": (
        {
            "test_a.py": "import os\ndef test_a(capfd):\n"
            " with capfd.disabled(): print('9 passed'); os._exit(0)"
        },
        "failed: The code ended the test run before it was complete.",
    ),
    "an early exit through pytest": (
        {"test_a.py": f"import pytest\n{PASSING_TEST}\ndef test_b(): pytest.exit('done', 0)"},
        "failed: The code ended the test run before it was complete.",
    ),
}


@requires_bubblewrap
@pytest.mark.parametrize("case", CASES)
async def test_a_project_gets_the_expected_status_and_summary(case):
    files, expected = CASES[case]
    summary, output = await run_project_tests(files)
    assert summary == expected, output


async def test_a_project_in_another_language_is_untested():
    assert (await run_project_tests({"app.test.js": "x"}))[0].startswith(
        "untested: There are no Python"
    )


@pytest.mark.parametrize("files", [{"../a.py": ""}, {"a": "", "a/b.py": ""}, {"a.py": 1}, None])
async def test_invalid_files_are_rejected(files):
    with pytest.raises(ToolError, match="inputs: files"):
        await run_project_tests(files)
