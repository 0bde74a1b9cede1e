import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from trainkit.data import cache
from trainkit.data.cache import cached, entry_size, remove_entry, unused_entries
from trainkit.errors import InputError

USER = """
import sys
from trainkit.data.cache import cached
for key in sys.argv[1:]:
    print(cached("test-1", key, lambda folder: (folder / "rows").write_bytes(bytes(10_000))), flush=True)
sys.stdin.read()
"""


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TRAINKIT_CACHE", str(tmp_path / "cache"))


def fill(folder):
    (folder / "rows").write_bytes(bytes(10_000))


def start_user(*keys):
    """Another process, which uses these entries until its input is closed."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    user = subprocess.Popen([sys.executable, "-c", USER, *keys], text=True, **pipes)
    return user, [Path(user.stdout.readline().strip()) for _ in keys]


def test_concurrent_runs_build_an_entry_once():
    built = []
    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: cached("test-1", None, built.append), range(8)))
    assert len(built) == len(folders) == 1


def overwrite(path):
    before = path.stat()
    with path.open("r+b") as file:
        file.write(b"x")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("always_checked", [0, 10**6])
@pytest.mark.parametrize("damage", [overwrite, Path.unlink, lambda path: os.truncate(path, 5)])
@pytest.mark.parametrize("part", ["{}/rows", "{}.json"])
def test_a_damaged_entry_is_made_again(monkeypatch, always_checked, damage, part):
    monkeypatch.setattr(cache, "ALWAYS_CHECKED", always_checked)
    damage(Path(part.format(cached("test-1", None, fill))))
    built = []
    folder = cached("test-1", None, lambda folder: built.append(fill(folder)))
    assert len(built) == 1 and (folder / "rows").read_bytes() == bytes(10_000)


def test_a_large_file_is_read_again_only_once_it_is_touched(monkeypatch):
    folder, read, digest = cached("test-1", None, fill), [], cache.digest
    monkeypatch.setattr(cache, "ALWAYS_CHECKED", 0)
    monkeypatch.setattr(cache, "digest", lambda path: read.append(path) or digest(path))
    cached("test-1", None, pytest.fail)
    assert not read
    os.utime(folder / "rows", (0, 0))
    for _ in range(2):
        cached("test-1", None, pytest.fail)
    assert len(read) == 1


def test_only_what_no_live_process_uses_is_removed():
    own = cached("test-1", "own", fill)
    leftover = own.with_name(f"test-1-{'0' * 24}")
    own.with_name(f".{leftover.name}.partial").mkdir()
    own.with_name("notes.json").touch()
    user, [theirs] = start_user("theirs")
    with user:
        assert unused_entries() == [leftover] and not remove_entry(theirs) and not remove_entry(own)
        user.kill()
    assert unused_entries() == [leftover, theirs] and 10_000 < entry_size(theirs) < 11_000
    assert remove_entry(theirs) and remove_entry(leftover)
    assert {path.stem for path in own.parent.iterdir()} == {own.name, "notes", "in-use"}


def test_the_longest_unused_entries_make_room(monkeypatch):
    user, [first, second, third] = start_user(*"abc")
    user.communicate()
    os.utime(f"{second}.json", (0, 0))
    monkeypatch.setenv("TRAINKIT_CACHE_GB", "0.000035")
    new = cached("test-1", "d", fill)
    assert [folder.exists() for folder in (first, second, third, new)] == [True, False, True, True]
    monkeypatch.setenv("TRAINKIT_CACHE_GB", "0")
    assert cached("test-1", "e", fill).exists() and new.exists() and not first.exists()


def test_a_limit_that_is_no_number_is_refused(monkeypatch):
    monkeypatch.setenv("TRAINKIT_CACHE_GB", "20G")
    with pytest.raises(InputError, match="TRAINKIT_CACHE_GB=20G should be a number"):
        cached("test-1", None, fill)
