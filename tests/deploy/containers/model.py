"""The scripted model. For a task `hold ROLE NAME`, ROLE's reply waits until /tmp/NAME exists."""

import re
import time
from pathlib import Path

from coterie.testing import Held, ScriptedModel

CODE = "### calculator.py\n```python\ndef add(a, b):\n    return a {} b\n```\n"
TESTS = """### test_calculator.py
```python
import multiprocessing, os, sqlite3, subprocess, sys, threading
from calculator import add

def test_add():
    assert add(2, 3) == 5

def test_ordinary_things_work(tmp_path):
    sqlite3.connect(tmp_path / "db").execute("create table t (x)")
    subprocess.run([sys.executable, "-c", "import asyncio as a; a.run(a.sleep(0))"], check=True)
    with multiprocessing.Pool(2) as pool:
        assert pool.map(abs, [-1]) == [1]

def test_it_starts_clean_and_sees_no_keys():
    assert not os.path.exists("/keys") and not os.path.exists("/tmp/left-behind")
    open("/tmp/left-behind", "w").close()
```
"""
held_replies = []


def create_relay_responder(role):
    def build_reply(request):
        text = f"{role} used {request.headers['authorization'][-5:]}: {request.last}"
        if match := re.search(rf"hold {role} (\w+)", request.text):
            held_replies.append((Path("/tmp", match[1]), held_reply := Held(text)))
            print("holding", match[1], flush=True)
            return held_reply
        print("answered", role, request.last, flush=True)
        return text

    return build_reply


with ScriptedModel(host="0.0.0.0", port=8000) as model:
    model.always(
        "You go first. Prices are in $USD, not ${CURRENCY}.", reply=create_relay_responder("first")
    )
    model.always("You go second", reply=create_relay_responder("second"))
    model.always("You are the business analyst", reply="R1. It adds two numbers.")
    model.always("You are the software engineer", "-1 == 5", reply=CODE.format("+"))
    model.always("You are the software engineer", reply=CODE.format("-") + TESTS)
    model.always(
        "You are the product owner", reply={"reason": "Met.", "missing": [], "approved": True}
    )
    while True:
        time.sleep(0.1)
        for gate_file, held_reply in held_replies:
            if gate_file.exists():
                held_reply.release()
