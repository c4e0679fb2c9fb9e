import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from runtime.handmade import cpu_doubling
from workbench.toolchain.cache import cached, prune


@pytest.fixture(autouse=True)
def entries(private_cache, tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path))
    return tmp_path / "compiled"


def writing(text):
    return lambda folder: (folder / "file").write_text(text)


def test_an_entry_is_made_once_for_each_key():
    results = [cached([key], writing(text)) for key, text in (("a", "first"), ("a", "second"), ("b", "third"))]

    assert [(entry / "file").read_text() for entry in results] == ["first", "first", "third"]


def test_a_failed_build_leaves_nothing(entries):
    with pytest.raises(ZeroDivisionError):
        cached(["a"], lambda folder: writing("half")(folder) / 0)

    assert list(entries.iterdir()) == []


def test_concurrent_builders_share_one_entry(entries):
    together = threading.Barrier(4)

    def produce(folder):
        together.wait()
        writing("same")(folder)

    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(lambda _: cached(["a"], produce), range(4)))

    assert results == set(entries.iterdir()) and len(results) == 1


def test_a_library_is_reused_and_a_truncated_one_is_rebuilt(entries):
    assert cpu_doubling().check().ok
    (library,) = (path.with_name("code.so") for path in entries.glob("*/source") if "void work" in path.read_text())
    built = library.stat()

    assert cpu_doubling().check().ok
    assert library.stat().st_mtime_ns == built.st_mtime_ns

    library.write_bytes(library.read_bytes()[:5000])
    assert cpu_doubling().check().ok
    assert library.stat().st_size == built.st_size


def test_an_unusable_cache_folder_is_no_obstacle(tmp_path, monkeypatch):
    (tmp_path / "taken").write_text("a file")
    monkeypatch.setenv("WORKBENCH_CACHE_DIR", str(tmp_path / "taken"))

    assert (cached(["a"], writing("kept")) / "file").read_text() == "kept"


def test_pruning_keeps_the_entries_used_last(entries):
    made = [cached([key], writing(key)) for key in "abc"]
    for age, entry in enumerate(made):
        os.utime(entry, (age, age))
    cached(["a"], writing("again"))

    prune(entries, keep=2)

    assert set(entries.iterdir()) == {made[0], made[2]}
