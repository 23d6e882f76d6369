import pytest

from cnnspec import CallError
from cnnspec.files import replacing, write_whole


def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path):
    target = tmp_path / "out.txt"
    target.write_text("old")
    with pytest.raises(KeyboardInterrupt), replacing(target) as scratch:
        scratch.write_text("half")
        raise KeyboardInterrupt
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out.txt", "old")]


def test_links_and_permissions_are_kept(tmp_path):
    target, link = tmp_path / "out.txt", tmp_path / "link.txt"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_whole(link, "new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


@pytest.mark.parametrize(("name", "cause"), [("missing/out.txt", "No such file"), (".", "a folder")])
def test_a_place_that_cannot_be_written_is_named(tmp_path, name, cause):
    with pytest.raises(CallError, match=cause):
        write_whole(tmp_path / name, "text")
