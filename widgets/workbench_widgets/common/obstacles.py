"""What a job waits for, in words. One worker serves all of a notebook's widgets and cells."""

from __future__ import annotations

from workbench.runtime.turns import MAIN_THREAD, Outside, Ticket


def obstacle_words(ticket: Ticket) -> str:
    """Nothing, if the job is getting on."""
    obstacle = ticket.obstacle
    if obstacle is None:
        return ""
    if isinstance(obstacle, Outside):
        return obstacle.value
    if obstacle is MAIN_THREAD:
        return "Behind a cell's job"
    if obstacle.owner is None:
        return "Behind other work in this notebook"
    whose = "this" if obstacle.owner is ticket.owner else "another"
    return f"Behind {whose} widget's {obstacle.job}"
