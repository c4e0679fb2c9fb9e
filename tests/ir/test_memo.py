import gc
import weakref

from workbench.ir.memo import clear_memoized, memoized


class Argument:
    pass


def test_an_answer_is_remembered_until_clearing_frees_its_arguments():
    calls = []

    @memoized(8)
    def answer(argument):
        calls.append(None)
        return 42

    argument = Argument()
    assert (answer(argument), answer(argument), len(calls)) == (42, 42, 1)
    alive = weakref.ref(argument)
    del argument
    gc.collect()
    assert alive() is not None

    clear_memoized()
    gc.collect()

    assert alive() is None
