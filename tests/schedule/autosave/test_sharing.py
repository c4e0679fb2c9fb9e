"""Several histories on one file, and files that go bad while they are open."""

import errno
import json
import multiprocessing
import os

import pytest

import workbench as wb
from workbench.files import locked, replace_file
from workbench.schedule.autosave import folder, sharing
from workbench.schedule.autosave.file import HistoryFile
from workbench.schedule.formats import documents
from workbench.schedule.notes import Latency, StoredCheck

CPU = wb.Target("cpu -cores=2")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "h.json"


def opened(path, size=16):
    return HistoryFile(path, wb.Schedule(wb.ops.matmul(size, 16, 16)))


def save(*files):
    for file in files:
        file.save()


def traces(history):
    return sorted(history.at(step).trace.as_python() for step in history)


def names(history):
    return sorted(filter(None, map(history.name, history)))


def times(history):
    return sorted((latency.device, latency.median_us) for *_, latency in history.latencies())


def timed(file, median_us, device, made_at):
    file.history.record(file.history[0], CPU, Latency(median_us, 0.0, 1.0, device, made_at))


def test_each_gets_the_others_steps_and_stays_where_it_is(path):
    first, second = opened(path), opened(path)
    for file, loop in ((first, "i"), (second, "j")):
        file.history.schedule.unroll(loop)
        file.history.rename(1, loop)
        file.history.undo()
    save(first, second, first)

    assert names(first.history) == names(second.history) == names(opened(path).history) == ["i", "j"]
    for file, loop in ((first, "i"), (second, "j")):
        file.history.redo()
        assert file.history.current is file.history[1] and file.history.name(file.history.current) == loop
    assert list(path.parent.iterdir()) == [path]


def test_a_merged_step_can_use_the_loops_and_the_draws_of_the_steps_before_it(path):
    first = opened(path)
    factors = first.history.schedule.sample_perfect_tile("i", 2, decision=[4, 4])
    first.save()
    second = opened(path)
    _, inner = first.history.schedule.split("i", factors)
    first.history.schedule.unroll(inner)
    save(first, second)

    second.history.revise(1, decision=[2, 8])

    assert [loop.extent for loop in second.history.schedule.get_loops("C")] == [2, 8, 16, 16]
    assert wb.build(second.history.schedule, "cpu").check().ok


def test_groups_that_start_alike_stay_whole(path):
    files = opened(path), opened(path)
    for file, loop in zip(files, "jk", strict=True):
        with file.history.schedule.transaction("Unroll"):
            file.history.schedule.unroll("i")
            file.history.schedule.unroll(loop)
    save(*files, *files)

    history = opened(path).history
    assert [len(history.group(step).steps) for step in history.children(history[0])] == [2, 2] and len(history) == 5


@pytest.mark.parametrize("number", [0, 1, 2], ids=["a start", "inside a group", "the end of a group"])
def test_two_names_for_one_step_are_both_kept(path, number):
    first = opened(path)
    wb.Trace.from_python('sch.unroll("i")\nsch.unroll("j")').apply(first.history.schedule)
    first.save()
    second = opened(path)
    first.history.rename(number, "mine")
    second.history.rename(number, "yours")
    save(first, second, first, second)

    for history in (first.history, second.history, opened(path).history):
        assert names(history) == ["mine", "yours"]
        for name in names(history):
            history.jump(name)
            assert str(history.schedule) == str(history.at(history[number]))


def test_a_name_that_was_changed_or_removed_does_not_come_back(path):
    first = opened(path)
    first.history.rename(0, "draft")
    first.save()
    idle, old_file = opened(path), path.read_bytes()

    for name in ("final", "draft", "", "last"):
        first.history.rename(0, name)
        save(first, idle, first)
        assert [history.name(history[0]) for history in (first.history, idle.history)] == [name, name]
    path.write_bytes(old_file)  # as version control might
    first.save()

    assert names(opened(path).history) == ["last"] and len(first.history) == 1


def test_the_newest_latency_of_each_device_is_kept(path):
    first, second = opened(path), opened(path)
    timed(first, 1.0, "laptop", made_at=10)
    timed(first, 2.0, "server", made_at=30)
    timed(second, 3.0, "server", made_at=20)
    timed(second, 4.0, "desktop", made_at=25)
    save(first, second, first)

    for history in (first.history, second.history, opened(path).history):
        assert times(history) == [("desktop", 4.0), ("laptop", 1.0), ("server", 2.0)]
        assert history.result(history[0], CPU, Latency).device == "server"


def test_the_latency_of_a_kernel_that_has_since_failed_its_check_does_not_come_back(path):
    first = opened(path)
    timed(first, 1.0, "laptop", made_at=10)
    first.save()
    second = opened(path)
    first.history.forget(first.history[0], CPU, Latency)
    first.history.record(first.history[0], CPU, StoredCheck("code", {"ok": False}))
    second.history.schedule.unroll("i")
    save(first, second, first)

    assert times(first.history) == times(opened(path).history) == []


def test_a_result_in_an_idle_history_does_not_move_the_file(path):
    idle, active = opened(path), opened(path)
    active.history.schedule.unroll("i")
    active.save()
    timed(idle, 1.0, "laptop", made_at=10)
    idle.save()

    history = opened(path).history
    assert history.current is history[1] and times(history) == [("laptop", 1.0)]


@pytest.mark.parametrize("seed", range(4))
def test_random_work_in_three_histories_is_all_kept(tmp_path_factory, seed, cases):
    path = tmp_path_factory.mktemp("shared") / "history.json"  # a new one each time that shrinking runs this
    rng, files = cases.one(seed), [opened(path) for _ in range(3)]
    taken, named = set(), []
    for turn in range(50):
        file = rng.choice(files)
        history = file.history
        history.jump(rng.randrange(min(len(history), 8)))
        with history.schedule.transaction(rng.choice(["", "", "A title"])):
            for _ in range(rng.choice([0, 1, 1, 2])):
                history.schedule.annotate("C", "note", rng.randrange(2))
        trace = history.schedule.trace.as_python()
        taken.add(trace)
        if not history.name(history.current) and rng.random() < 0.6:
            history.rename(history.current, f"turn {turn}")
            named.append((f"turn {turn}", trace))
        if rng.random() < 0.4:
            file.save()
    save(*files, *files)

    history = opened(path).history
    assert set(traces(history)) >= taken and all(traces(file.history) == traces(history) for file in files)
    for name, trace in named:
        history.jump(name)
        assert history.schedule.trace.as_python() == trace


def take_steps(path, note, gate):
    gate.wait()
    file = opened(path)
    file.history.jump(0)
    for number in range(10):
        file.history.schedule.annotate("C", note, number)
        file.history.rename(file.history.current, f"{note} {number}")
        file.save()


def test_processes_that_step_together_lose_nothing(path):
    context, notes = multiprocessing.get_context("fork"), ["a", "b", "c"]
    gate = context.Barrier(len(notes))
    writers = [context.Process(target=take_steps, args=(path, note, gate)) for note in notes]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join()

    history = opened(path).history
    assert names(history) == [f"{note} {number}" for note in notes for number in range(10)] and len(history) == 31
    assert list(path.parent.iterdir()) == [path]


def with_keys(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def another_program(path):
    path.unlink()
    opened(path, 32)


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.write_text("<<<<<<< HEAD\n" + path.read_text()), "not valid JSON"),
        (lambda path: path.write_text(""), "not valid JSON"),
        (lambda path: with_keys(path, version=999), "format version 999"),
        (lambda path: with_keys(path, steps=[{"name": "x"}, {"parent": 0, "code": ["what"]}]), "does not replay"),
        (another_program, "another program"),
        (lambda path: path.chmod(0o444), "read-only"),
    ],
)
def test_while_the_file_is_unusable_the_history_is_saved_beside_it(path, spoil, reason):
    file, rescued = opened(path), path.with_name("h.rescued.json")
    whole = path.read_bytes()
    spoil(path)
    spoiled = path.read_bytes()

    with pytest.warns(UserWarning, match=f"but in {rescued}.*{reason}") as warned:
        for loop in "ij":
            file.history.schedule.unroll(loop)
            file.save()

    assert len(warned) == 1 and path.read_bytes() == spoiled and not names(file.history)
    assert traces(opened(rescued).history) == traces(file.history)
    path.unlink()
    path.write_bytes(whole)
    file.save()
    assert not file.notice and traces(opened(path).history) == traces(file.history)


@pytest.mark.parametrize("damage", ["", "notes", '{"format": "loop-workbench history", "version": 999, "seed": 0}'])
def test_a_file_that_does_not_open_gives_way_to_what_was_saved_beside_it(path, damage):
    rescued = opened(path.with_name("h.rescued.json"))
    rescued.history.schedule.unroll("i")
    rescued.save()
    path.write_text(damage)

    with pytest.warns(UserWarning, match="Opened h.rescued.json, and left h.json as it is"):
        file = opened(path)
    assert traces(file.history) == traces(rescued.history) and file.saved_in == rescued.path
    file.history.schedule.unroll("j")
    file.save()

    assert path.read_text() == damage and traces(opened(rescued.path).history) == traces(file.history)
    with pytest.raises(wb.WorkbenchError, match=r"Nor does .*h\.rescued\.json open for this program"):
        opened(path, 32)


def test_a_lock_that_is_never_released_locks_nobody_out(path, monkeypatch):
    monkeypatch.setattr(sharing, "LOCK_SECONDS", 0.01)
    file = opened(path)
    file.history.schedule.unroll("i")

    with locked(path, 1), pytest.warns(UserWarning, match="keeps it locked"):
        file.save()

    assert len(opened(file.saved_in).history) == 2


def test_in_a_read_only_folder_the_history_goes_to_the_data_folder(path, histories, monkeypatch):
    def replace_elsewhere(file, data):  # root may write to any folder, whatever its mode
        if file.parent == path.parent:
            raise OSError(errno.EROFS, os.strerror(errno.EROFS))
        replace_file(file, data)

    monkeypatch.setattr(documents, "replace_file", replace_elsewhere)
    with pytest.warns(UserWarning, match=f"but in {histories}.*Read-only file system"):
        file = opened(path)
    file.history.schedule.unroll("i")
    file.save()

    assert not list(path.parent.iterdir()) and len(opened(file.saved_in).history) == 2


@pytest.mark.parametrize("limit", ["MAX_FILES", "MAX_BYTES"])
def test_the_data_folder_drops_its_oldest_histories_and_nothing_else(histories, monkeypatch, limit):
    files = [opened(None) for _ in range(4)]
    save(*files[:3])
    for file, changed_at in zip(files, (3, 1, 2), strict=False):
        os.utime(file.saved_in, (changed_at, changed_at))
    (own := histories / "notes.json").write_text("mine")
    os.utime(own, (0, 0))
    monkeypatch.setattr(folder, limit, 2 if limit == "MAX_FILES" else 2 * files[0].saved_in.stat().st_size)

    files[3].save()

    assert set(histories.iterdir()) == {own, files[0].saved_in, files[3].saved_in}
