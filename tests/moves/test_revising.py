import json

import pytest

import workbench as wb
from workbench.moves import accumulate_in_registers, revise, stage_in_shared, tile
from workbench.schedule.autosave.file import HistoryFile


def take_moves(sch, block_tile=(32, 32)):
    tile(sch, "C", block_tile, (4, 4))
    accumulate_in_registers(sch, "C")
    stage_in_shared(sch, "C", k_tile=8)
    sch.pipeline("k0", 2)
    return sch


def matmul():
    return wb.Schedule(wb.ops.matmul(64, 64, 32))


def rows(history):
    """The titles of the current branch, with a primitive that stands alone as its name."""
    found = []
    step = history.current
    while step.parent:
        group = history.group(step)
        found.append(group.title if group else step.instructions[-1].method)
        step = history.before(step)
    return found[::-1]


def end_of(history, name):
    return next(step for step in history.current.from_start() if step.move and step.move.name == name)


ROWS = [
    "Tile C: 32×32 for a thread block, 4×4 for a thread",
    "Accumulate C in registers",
    "Stage A and B in shared memory: k-tile 8",
    "pipeline",
]


def test_each_move_is_one_row_whether_taken_before_the_history_began_or_after():
    watched = wb.History(matmul())
    take_moves(watched.schedule)

    assert rows(watched) == rows(wb.History(take_moves(matmul()))) == ROWS


def test_later_moves_follow_the_new_numbers():
    history = wb.History(take_moves(matmul()))
    old = history.current

    revise(history, end_of(history, "tile"), block_tile=(64, 16))

    assert str(history.schedule) == str(take_moves(matmul(), (64, 16)))
    assert rows(history) == ["Tile C: 64×16 for a thread block, 4×4 for a thread", *ROWS[1:]]
    assert old in history.steps and wb.build(history.schedule, "cuda").check().ok


def test_a_refusal_changes_nothing():
    history = wb.History(take_moves(matmul()))
    history.schedule.annotate("j2", "note", 1)
    size, current = len(history), history.current

    for numbers, message in [
        ({"thread_tile": (5, 4)}, "does not divide"),
        ({"tile": 4}, "tile has no argument 'tile'"),
        ({"thread_tile": (4, 1)}, "The later step `sch.annotate.* does not replay"),
    ]:
        with pytest.raises(wb.ScheduleError, match=message):
            revise(history, end_of(history, "tile"), **numbers)
    with pytest.raises(wb.ScheduleError, match="Step 1 is not the last step of a move"):
        revise(history, 1, block_tile=(8, 8))

    assert (len(history), history.current) == (size, current)


def test_a_move_with_a_changed_primitive_loses_its_numbers_and_later_ones_keep_theirs():
    history = wb.History(take_moves(matmul()))

    history.revise(1, factors=[None, 2, 8])

    moves = [step.move.name for step in history.current.from_start() if step.move]
    assert moves == ["accumulate_in_registers", "stage_in_shared"]
    revise(history, end_of(history, "stage_in_shared"), k_tile=4)
    assert wb.build(history.schedule, "cuda").check().ok


def test_the_numbers_are_saved_with_the_history(tmp_path):
    path = tmp_path / "history.json"
    file = HistoryFile(path, take_moves(matmul()))
    file.save()

    history = HistoryFile(path, matmul()).history
    revise(history, end_of(history, "tile"), block_tile=(16, 16))

    assert str(history.schedule) == str(take_moves(matmul(), (16, 16)))


@pytest.mark.parametrize(
    ("move", "message"),
    [
        ({"name": "fuse_everything", "arguments": {}}, "no move named 'fuse_everything'"),
        ({"name": "tile", "arguments": {"sch": 1}}, "tile has no argument 'sch'"),
        ({"name": "tile", "arguments": {}}, "must be a block"),
    ],
)
def test_a_move_that_cannot_be_repeated_still_opens_as_its_primitives(tmp_path, move, message):
    path = tmp_path / "history.json"
    HistoryFile(path, take_moves(matmul())).save()
    document = json.loads(path.read_text())
    number, step = next((n, step) for n, step in enumerate(document["steps"]) if "group" in step)
    step["group"]["move"] = move
    path.write_text(json.dumps(document))

    history = HistoryFile(path, matmul()).history

    assert rows(history) == ROWS
    with pytest.raises(wb.ScheduleError, match=message):
        revise(history, number, block_tile=(16, 16))
