"""Serves a scripted model from a process that a test can kill.

It makes one tool call in each turn, and then stalls in the middle of its next reply.
"""

import signal

from coterie.testing import Call, Held, ScriptedModel


def build_reply(request):
    if not request.tool_results:
        return Call("do_math", expression=request.last)
    return Held(first="The primary began")


with ScriptedModel() as model:
    model.always(reply=build_reply)
    print(model.url, flush=True)
    signal.pause()
