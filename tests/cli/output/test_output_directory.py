import pytest

from coterie.cli.output.output_directory import write_files
from coterie.errors import Conflict


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {str(path.relative_to(directory)): path.read_bytes() for path in files}


@pytest.mark.parametrize(
    "name",
    ["../x", "a/../../x", "{root}/x", "link/x", "alias", ".git/config", "a\\b", "ok/x", "dir"],
)
def test_one_unwritable_or_escaping_name_prevents_all_writes(tmp_path, name):
    output_directory = tmp_path / "out"
    (output_directory / "dir").mkdir(parents=True)
    (tmp_path / "mine").write_text("mine")
    (output_directory / "link").symlink_to(tmp_path)
    (output_directory / "alias").symlink_to(tmp_path / "mine")
    original_tree = read_tree(tmp_path)
    with pytest.raises(Conflict):
        write_files(output_directory, {"ok": b"1", name.format(root=tmp_path): b"2"}, force=True)
    assert read_tree(tmp_path) == original_tree


def test_only_a_file_with_different_content_is_a_conflict(tmp_path):
    write_files(tmp_path, {"a": b"1"})
    write_files(tmp_path, {"a": b"1", "b": b"2"})
    with pytest.raises(Conflict, match="already has b"):
        write_files(tmp_path, {"c": b"3", "b": b"4"})
    assert read_tree(tmp_path) == {"a": b"1", "b": b"2"}
