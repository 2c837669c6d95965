"""A scripted run of each built-in pattern.

Each function adds the replies to `model`, and returns the arguments of `Client.run`. With a
`delay_scale` of 1, the replies have about the latency of a hosted model, for screenshots.
"""

from coterie.testing import Call


def script_plan_execute_run(model, delay_scale=0):
    def script_step(task, call, report, *needs, delay_seconds):
        model.expect(f"Your step: {task}", reply=call, delay=delay_seconds * delay_scale)
        model.expect(f"Your step: {task}", reply=report, delay=0.6 * delay_scale)
        return {"executor": "executor", "task": task, "needs": needs}

    def script_lookup(key, report, delay_seconds):
        return script_step(
            f"Look up the {key}.", Call("lookup_fact", key=key), report, delay_seconds=delay_seconds
        )

    def script_iteration(steps, **verdict):
        model.expect("You are the planner", reply={"steps": steps}, delay=1.1 * delay_scale)
        model.expect("You are the reviewer", reply=verdict, delay=0.9 * delay_scale)

    script_iteration(
        [script_lookup("annual costs", "Costs are 41500000 dollars.", 0.5)],
        answer="",
        approved=False,
        reason="Costs alone do not give the profit for each employee.",
    )
    division_call = Call("do_math", expression="round((48000000 - 41500000) / 342)")
    script_iteration(
        [
            script_lookup("annual revenue", "Revenue is 48000000 dollars.", 0.5),
            script_lookup("number of employees", "There are 342 employees.", 0.9),
            script_step(
                "Divide the profit by the employees.",
                division_call,
                "19006",
                1,
                2,
                delay_seconds=0.7,
            ),
        ],
        answer="Embr Corp makes about **$19,006** of profit for each of its 342 employees.",
        approved=True,
        reason="Each figure comes from a tool.",
    )
    return {"team": "solver", "task": "How much profit does Embr Corp make for each employee?"}


def script_review_loop_run(model, delay_scale=0):
    correct_source = 'def slug(title):\n    return "-".join(title.lower().split())\n'
    test_source = (
        'from slugs import slug\n\n\ndef test_slug():\n    assert slug("A  Day") == "a-day"\n'
    )
    requirements = "- **R1.** A slug is in lower case.\n- **R2.** Any run of spaces is one hyphen."
    first_files = {
        "slugs.py": correct_source.replace("split()", 'split(" ")'),
        "test_slugs.py": test_source,
    }
    model.expect("You are the business analyst", reply=requirements, delay=1.2 * delay_scale)
    for files, reason, missing in (
        (first_files, "Two spaces become two hyphens.", ["R2: one hyphen for a run of spaces"]),
        ({"slugs.py": correct_source}, "R1 and R2 are met.", []),
    ):
        blocks = "".join(f"### {name}\n```python\n{code}```\n" for name, code in files.items())
        verdict = {"reason": reason, "missing": missing, "approved": not missing}
        model.expect("You are the software engineer", reply=blocks, delay=2 * delay_scale)
        model.expect("You are the product owner", reply=verdict, delay=delay_scale)
    return {"team": "delivery", "task": "Write a function that turns a title into a URL slug."}


def script_magentic_run(model, delay_scale=0):
    def script_member(name, task, *replies, needs=(), delay_seconds=1.0):
        for reply in replies:
            model.expect(
                f"You are the {name} specialist", reply=reply, delay=delay_seconds * delay_scale
            )
        return {"member": name, "task": task, "needs": needs}

    def script_budget(activities, report):
        costs = {"Activities": activities, "Meals": 70, "Transport": 18}
        items = [{"name": name, "cost": cost, "quantity": 4} for name, cost in costs.items()]
        total_call = Call("total_budget", items=items, limit=600, currency="EUR")
        return script_member(
            "budget", "Total it up.", total_call, report, needs=["activities"], delay_seconds=0.6
        )

    facts = {
        "given": ["Two adults and two children", "600 euros, without the hotel"],
        "look_up": ["The forecast", "Ticket prices"],
    }
    forecast_call = Call("weather", place="Barcelona", days=2)
    first_assignments = [
        script_member(
            "weather", "Get the forecast.", forecast_call, "Saturday is clear, and Sunday is wet."
        ),
        script_member(
            "activities", "Find two outings.", "Sailing and Tibidabo: €95 each.", delay_seconds=2.4
        ),
        script_member(
            "restaurants", "Find family meals.", "Markets and tapas: €70 each.", delay_seconds=1.9
        ),
        script_member(
            "transport", "Price getting around.", "A 48-hour card: €18 each.", delay_seconds=1.3
        ),
        script_budget(95, "732 euros, which is 132 over."),
    ]
    plan = ["Check the weather.", "Price outings, meals and transport.", "Total it up."]
    ledger = facts | {"plan": plan, "assignments": first_assignments}
    model.expect("Make a plan", reply=ledger, delay=1.5 * delay_scale)
    second_assignments = [
        script_member(
            "activities", "Spend less.", "Park Güell and CosmoCaixa: €32 each.", delay_seconds=1.7
        ),
        script_member(
            "events", "Find something free.", "The Magic Fountain is free.", delay_seconds=1.2
        ),
        script_budget(32, "480 euros, which leaves 120."),
    ]
    plan = ["Swap the sailing for a park and a museum.", "Add a free evening.", "Total it again."]
    ledger = facts | {"plan": plan, "assignments": second_assignments}
    model.expect("make a new plan", reply=ledger, delay=1.3 * delay_scale)
    judgement = {"reason": "Both days are planned, within the budget.", "done": True}
    model.expect(
        "Judge the reports",
        reply=judgement | {"progress": True, "looping": False},
        delay=delay_scale,
    )
    answer = (
        "The weekend comes to **€480**, which leaves €120.\n\n"
        "| Day | Weather | Plan |\n|---|---|---|\n"
        "| Saturday | Clear | Park Güell, a market lunch and the Magic Fountain |\n"
        "| Sunday | Wet | CosmoCaixa, and tapas |\n"
    )
    model.expect("Write the final answer", reply=answer, delay=1.6 * delay_scale)
    return {"team": "trip", "task": "Plan a family weekend in Barcelona for four, on 600 euros."}


def script_graph_run(model, delay_scale=0):
    return {"team": "toolbox", "task": "Sales by quarter"}


def script_discussion_run(model, delay_scale=0):
    for role, reply in (
        ("enthusiast", "**Yes.** People come back rested, and meetings shrink to fit the week."),
        ("skeptic", "The firms that try it *chose* to, so their results may not carry over."),
        ("enthusiast", "That is fair. A trial of three months would show whether they do for us."),
        ("skeptic", "I can back a trial, if we agree beforehand on what would count as failure."),
        ("host", "Both back a **three-month trial**, with its measures fixed in advance."),
    ):
        model.expect(f"You are the {role}", reply=reply, delay=1.5 * delay_scale)
    return {"team": "panel", "task": "Should a small company move to a four-day week?"}
