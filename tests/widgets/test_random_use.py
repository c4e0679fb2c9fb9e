"""Clicks at random, on random programs and schedules. Whatever is clicked, nothing may raise or be lost."""

import pytest

import workbench as wb
from support import draws
from support.fuzz import random_case
from widgets.driver import Driver


def click_something(page, rng):
    keys = [key for key in page.rows if key.startswith(("loop:", "block:"))]
    loops = [key for key in keys if key.startswith("loop:")]
    match rng.randrange(10):
        case 0:
            page.send("jump", step=rng.randrange(len(page.history)))
        case 1 if form := page.pane("node")["form"]:
            page.act("revise", values={field["name"]: any_value(field, rng) for field in form["fields"]})
        case 2 if len(loops) > 1:
            page.act("move", key=rng.choice(loops), onto=rng.choice(loops))
        case 3 if loops:
            page.send("fold", name=rng.choice(loops).removeprefix("loop:"), folded=True)
        case 4 | 5:
            page.send("pictures", open=True)
            page.send("picture", kind=rng.choice(["iterations", "dependences", "footprint", "coalescing", "banks"]))
            for option in page.settled("pictures")["picture"]["options"][-1:]:
                page.send("picture_option", name=option["name"], value=rng.choice(option["options"])[0])
                page.settled("pictures")
        case _:
            page.pick(*rng.sample(keys, min(len(keys), rng.choice([0, 1, 1, 1, 2]))))
            if page.forms:
                name = rng.choice(list(page.forms))
                page.apply(name, **{key: any_value(field, rng) for key, field in page.forms[name].items()})
    if page.pane("verdicts")["refusal"] and (fixes := page.settled("verdicts")["refusal"]["fixes"]):
        page.act("fix", title=rng.choice(fixes))


def any_value(field, rng):
    choices = [*field["chips"], *(field["options"] if field["control"] == "select" else ())]
    return rng.choice([field["value"], *(value for value, _ in choices)])


@pytest.mark.parametrize("seed", range(6))
def test_random_use_raises_nothing_and_reopens_the_same(seed, tmp_path_factory, cases):
    path = tmp_path_factory.mktemp("clicks") / "h.json"  # a new one each time that shrinking runs this
    target, rng = ("cuda", "cpu")[seed % 2], cases.one(seed)
    schedule, _, _ = random_case(rng, target)
    page = Driver(schedule, target, path)
    page.send("compare", step=0)

    for _ in range(15):
        draws.step(rng, click_something, page, rng)

    assert not page.settled("toolbar")["problems"]
    reopened = Driver(wb.Schedule(schedule.original), target, path).history
    assert [str(step.program) for step in reopened] == [str(step.program) for step in page.history]
