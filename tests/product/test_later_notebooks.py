"""Every notebook from 12 on. They are in a file of their own so that another core can run them."""

from support.notebooks import SEQUENCE, each_of, require_correct_kernels


@each_of(SEQUENCE[12:])
def test_a_notebook_runs_and_its_checks_pass(path, tmp_path):
    require_correct_kernels(path, tmp_path)
