import subprocess
import sys

import pytest

from dcmm_monai.errors import UserError
from dcmm_monai.files import atomic, claimed, data_files, new_folder, read_json, write_json


def test_a_failed_write_leaves_the_earlier_file_and_nothing_else(tmp_path):
    write_json(path := tmp_path / "a.json", {"größe": 1})
    with pytest.raises(KeyboardInterrupt), atomic(path) as draft:
        draft.write_bytes(b"{")
        raise KeyboardInterrupt
    assert (list(tmp_path.iterdir()), read_json(path)) == ([path], {"größe": 1})


@pytest.mark.parametrize("name", ["absent", "."])
def test_a_new_folder_is_filled_whole_or_not_at_all(tmp_path, name):
    with pytest.raises(KeyboardInterrupt), new_folder(tmp_path / name) as draft:
        (draft / "half").touch()
        raise KeyboardInterrupt
    assert not list(tmp_path.iterdir())
    with new_folder(tmp_path / name) as draft:
        (draft / "whole").touch()
    assert [path.name for path in (tmp_path / name).iterdir()] == ["whole"]
    with pytest.raises(UserError, match="already exists"), new_folder(tmp_path / name):
        pass


def test_data_files_pass_over_litter_and_circles_but_no_link_hides_a_folder(tmp_path):
    for name in ("b/2.png", "b/._2.png", "a/1.png", "a/Thumbs.db", "__MACOSX/1.png", "~$table.xlsx"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a" / "up").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "b")
    assert list(data_files(tmp_path)) == [tmp_path / name for name in ("a/1.png", "alias/2.png", "b/2.png")]


def test_a_claim_holds_against_another_process_until_that_is_killed(tmp_path):
    holding = "import pathlib\nfrom dcmm_monai.files import claimed\nwith claimed(pathlib.Path('out')): input('.')"
    with subprocess.Popen([sys.executable, "-c", holding], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as other:
        assert other.stdout.read(1) == b"."
        for enter in (claimed, new_folder):
            with pytest.raises(UserError, match="another process"), enter(tmp_path / "out"):
                pass
        other.kill()
    with claimed(tmp_path / "out"), new_folder(tmp_path / "out") as draft:
        (draft / "ours").touch()
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["ours"]


def test_a_claim_that_wrote_nothing_leaves_nothing(tmp_path):
    with pytest.raises(KeyError), claimed(tmp_path / "a" / "b"):
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_of_two_that_start_into_an_absent_folder_the_first_to_finish_keeps_it(tmp_path):
    with pytest.raises(UserError, match="another process"), new_folder(tmp_path / "out") as slow:
        (slow / "slow").touch()
        with new_folder(tmp_path / "out") as quick:
            (quick / "quick").touch()
    assert [path.name for path in tmp_path.rglob("*")] == ["out", "quick"]
