"""Goals for the shape of the loops: what runs at the same time, and what runs together."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from workbench.analysis.dependences import race
from workbench.ir.nodes import Loop, Site, common_loops
from workbench.schedule import Schedule
from workbench.teach.goals.counting import CONCURRENT_KINDS, main_sites, runs, steps, width, working_loops
from workbench.teach.goals.goal import Goal, at_most, goal_maker, number, require_amount


@goal_maker
def inner_parallel(at_least: float = 2) -> Goal:
    """The innermost loop is parallel, vectorized or bound, and runs `at_least` iterations at a time on average."""
    return _parallel("innermost", lambda loops: loops[-1], at_least)


@goal_maker
def outer_parallel(at_least: float = 2) -> Goal:
    """The outermost loop is parallel, vectorized or bound, and runs `at_least` iterations at a time on average."""
    return _parallel("outermost", lambda loops: loops[0], at_least)


def _parallel(which: str, pick: Callable[[list[Loop]], Loop], at_least: float) -> Goal:
    require_amount(at_least, 2)

    def judge_block(site: Site) -> tuple[bool, str]:
        # A loop with one working iteration is no loop at all: it can neither meet the goal nor stand in its way.
        loops = [loop for loop in working_loops(site) if runs(site, [loop]) > 1]
        if not loops:
            return False, f"{site.block.name} is in no loop of more than one iteration."
        loop = pick(loops)
        subject = f"For {site.block.name}, that is {loop.name}"
        if loop.kind in CONCURRENT_KINDS:
            at_once = round(width(site, [loop]))
            return at_once >= at_least, f"{subject}, which runs {at_once:,} at a time on average."
        path = (*site.loops[: site.loops.index(loop)], replace(loop, kind="parallel"))
        conflict = race(path)
        if conflict:
            return False, f"{subject}, which carries a dependence. {conflict}"
        return False, f"{subject}, whose iterations are independent but still run one after another."

    def judge(sch: Schedule) -> tuple[bool, str]:
        answers = [judge_block(site) for site in main_sites(sch)]
        missed = [detail for met, detail in answers if not met]
        return not missed, " ".join(missed or [detail for _, detail in answers])

    wide = f", with at least {number(at_least)} iterations at a time" if at_least > 2 else ""
    return Goal(f"The {which} loop is parallel{wide}.", judge)


@goal_maker
def steps_at_most(limit: int) -> Goal:
    """With a processor for every parallel iteration, at most `limit` statements run one after another."""
    return at_most(limit, "steps, given a processor for every parallel iteration", lambda s: int(steps(s.program.body)))


@goal_maker
def one_nest() -> Goal:
    """One loop, with more than one working iteration, stands around all the main blocks."""

    def judge(sch: Schedule) -> tuple[bool, str]:
        sites = main_sites(sch)
        shared = common_loops(*(site.loops for site in sites)) if sites else ()
        apart = [site.block.name for site in sites if runs(site, shared) < 2]
        if not apart:
            return True, ""
        if shared:
            return False, f"All of {apart[0]} still runs in one iteration of {shared[-1].name}."
        return False, f"There is no loop around all of {', '.join(apart)}."

    return Goal("The statements share a loop nest.", judge)
