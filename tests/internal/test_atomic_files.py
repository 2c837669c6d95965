import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from coterie._internal.atomic_files import read_or_create, write_private_file


def test_a_file_is_replaced_and_only_its_owner_can_read_it(tmp_path):
    path = tmp_path / "keys" / "token"
    write_private_file(path, b"old")
    write_private_file(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(path.parent.iterdir()) == [path]


def test_a_failed_write_leaves_no_temporary_file(tmp_path):
    (directory := tmp_path / "token").mkdir()
    with pytest.raises(IsADirectoryError):
        write_private_file(directory, b"new")
    assert list(tmp_path.iterdir()) == [directory]


def test_concurrent_creators_read_the_same_content(tmp_path):
    path = tmp_path / "token"
    with ThreadPoolExecutor(16) as pool:
        contents = set(pool.map(lambda _: read_or_create(path, lambda: os.urandom(16)), range(16)))
    assert contents == {path.read_bytes()}
    assert list(tmp_path.iterdir()) == [path]
