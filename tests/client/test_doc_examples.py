import os
import subprocess
import sys

from tests.support.doc_examples import read_example, read_examples


def run_python(*arguments, **options):
    result = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_the_client_examples_run(launch, model):
    def build_reply(request):
        fields = request.schema.get("properties", {})
        if "steps" in fields:
            return {"steps": [{"executor": "executor", "task": "Work it out.", "needs": []}]}
        return {"approved": True, "reason": "Right.", "answer": "Solved."} if fields else "Solved."

    model.always(reply=build_reply)
    stack = launch("solver")
    environ = os.environ | {
        "COTERIE_SERVER": stack.address,
        "COTERIE_HOME": str(stack.data_directory.path),
    }
    blocking_output, async_output = (
        run_python("-c", code, env=environ) for code in read_examples("python.md", "python")
    )
    assert blocking_output.startswith("Solved. 3\nplanner takes ")
    assert async_output.splitlines() == [f"What is {n} squared? Solved." for n in (12, 13, 14)]
    readme_code = read_example("../README.md", "python").replace("127.0.0.1:7410", stack.address)
    assert run_python("-c", readme_code, env=environ) == "Solved.\n"


def test_the_example_of_testing_a_team_passes(tmp_path):
    (tmp_path / "team.yaml").write_text(read_example("testing.md", "yaml"))
    (tmp_path / "test_team.py").write_text(read_example("testing.md", "python"))
    environ = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    assert "1 passed" in run_python("-m", "pytest", "-q", cwd=tmp_path, env=environ)
