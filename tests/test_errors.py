import errno

import pytest
import torch

from dcmm_monai.errors import Problems, UserError, reported
from dcmm_monai.files import atomic


def wrapped(message):
    error = RuntimeError("applying transform")
    error.__cause__ = UserError(message)
    return error


def test_problems_come_in_one_list_and_our_own_faults_do_not_hide_in_it():
    problems = Problems()
    for where, error in (("row 2", UserError("empty")), ("a.png", wrapped("a.png: damaged"))):
        with problems.at(where):
            raise error
    with pytest.raises(KeyError), problems.at("row 4"):
        raise KeyError
    with pytest.raises(UserError, match=r"^2 problems:\n  row 2: empty\n  a\.png: damaged$"):
        problems.raise_if_any()


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [(wrapped("mend it"), 2, "Error: mend it"), (OSError("full"), 2, "Error: full"), (KeyboardInterrupt(), 130, "Int")],
)
def test_what_the_user_can_mend_ends_without_a_traceback(capsys, error, status, message):
    with pytest.raises(SystemExit) as stop, reported():
        raise error
    assert stop.value.code == status
    assert capsys.readouterr().err.strip().startswith(message)


def test_many_problems_are_counted_by_kind_and_a_rare_one_is_still_shown():
    problems = Problems()
    for row in range(20_000):
        problems.add(f"t.csv, row {row}", f"img/{row}.png was not found" if row % 2 else f"age is 'x{row}'")
    problems.add("t.csv, row 7", "no patient_id is given")
    lines = str(problems).split("\n  ")
    assert (len(problems.messages), len(lines), lines[0]) == (20_001, 24, "20,001 problems:")
    assert lines.count("... and 9,990 more of this kind") == 2 and lines[-1].endswith("no patient_id is given")


def said(capsys, work):
    with pytest.raises(SystemExit) as stop, reported():
        work()
    assert stop.value.code == 2
    return capsys.readouterr().err.strip()


@pytest.mark.parametrize("allocate", [bytearray, torch.empty])
def test_a_lack_of_memory_is_not_blamed_on_the_file(capsys, allocate):
    def work():
        with Problems().at("row 2"):
            try:
                allocate(2**58)
            except Exception as error:
                raise UserError("a.png: damaged") from error

    assert said(capsys, work).startswith("Error: This computer ran out of memory")


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        (errno.ENOSPC, "the disk is full"),
        (errno.EROFS, "lies on a read-only"),
        (errno.EACCES, "you have no permission"),
    ],
)
def test_a_disks_faults_name_the_users_path(capsys, tmp_path, code, cause):
    def work():
        with atomic(tmp_path / "out.csv") as draft:
            raise OSError(code, "opaque", None if code == errno.ENOSPC else str(draft))

    assert said(capsys, work).startswith(f"Error: {tmp_path / 'out.csv'}: {cause}")
