import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from canela.runtime import cache


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CANELA_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def fetch(content, *key):
    return cache.cached(key or ["key"], lambda: content)


def only_entry(folder):
    (path,) = folder.glob("*/*")
    return path


def test_an_entry_is_built_once_and_is_private(folder):
    assert [fetch(b"first"), fetch(b"second")] == [b"first", b"first"]
    for path in (folder, *folder.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0


def test_the_key_has_its_parts_apart_and_the_versions(monkeypatch):
    assert [fetch(b"1", "ab", b"c"), fetch(b"2", "a", b"bc")] == [b"1", b"2"]
    monkeypatch.setattr(cache, "__version__", "next")
    assert fetch(b"3", "ab", b"c") == b"3"
    monkeypatch.setattr("llvmlite.__version__", "next")
    assert fetch(b"4", "ab", b"c") == b"4"


DAMAGE = {
    "emptied": lambda path: path.write_bytes(b""),
    "cut": lambda path: path.write_bytes(path.read_bytes()[:-1]),
    "changed": lambda path: path.write_bytes(path.read_bytes()[:-1] + b"!"),
    "writable by others": lambda path: path.chmod(0o666),
    "a pipe": lambda path: (path.unlink(), os.mkfifo(path)),
    "a link": lambda path: path.symlink_to(path.rename(path.parent.parent / "moved")),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_entry_is_built_again_and_mended(folder, damage):
    fetch(b"first")
    DAMAGE[damage](only_entry(folder))
    assert [fetch(b"second"), fetch(b"third")] == [b"second", b"second"]


def test_an_entry_under_another_name_is_not_believed(folder):
    fetch(b"first", "one")
    stolen = only_entry(folder).read_bytes()
    cache.clear()
    fetch(b"second", "two")
    only_entry(folder).write_bytes(stolen)
    assert fetch(b"third", "two") == b"third"


def test_a_folder_that_others_can_write_or_own_is_not_used(folder, monkeypatch):
    fetch(b"first")
    only_entry(folder).parent.chmod(0o777)
    assert [fetch(b"second"), fetch(b"third")] == [b"second", b"third"]
    only_entry(folder).parent.chmod(0o700)
    assert fetch(b"fourth") == b"first"
    monkeypatch.setattr("os.geteuid", lambda: os.getuid() + 1)
    assert fetch(b"fifth") == b"fifth"


def test_a_folder_that_cannot_be_made_costs_only_a_rebuild(folder):
    folder.write_text("a file")
    assert [fetch(b"first"), fetch(b"second")] == [b"first", b"second"]
    assert cache.size() == 0


def test_a_failed_write_leaves_nothing_behind(folder, monkeypatch):
    def refuse(*arguments, **keywords):
        raise OSError("read-only file system")

    monkeypatch.setattr("os.replace", refuse)
    assert fetch(b"first") == b"first"
    assert list(folder.glob("*/*")) == []


def test_an_error_in_the_build_is_the_callers():
    with pytest.raises(FileNotFoundError):
        cache.cached(["key"], lambda: open("").read())  # noqa: SIM115


def test_writers_at_once_leave_whole_entries():
    contents = [bytes([number]) * 200_000 for number in range(64)]
    with ThreadPoolExecutor(8) as executor:
        results = list(executor.map(lambda k: fetch(contents[k], str(k // 8)), range(64)))
    assert all(result in contents[k // 8 * 8 :][:8] for k, result in enumerate(results))


def test_the_least_recently_used_entries_make_room(monkeypatch):
    monkeypatch.setattr(cache, "LIMIT_BYTES", 1 << 20)
    monkeypatch.setattr(cache, "_SWEEP_BYTES", 1 << 13)
    for number in range(400):
        assert fetch(b"kept" if number == 0 else b"lost") == b"kept"
        fetch(bytes(10_000), str(number))
    assert cache.LIMIT_BYTES // 2 < cache.size() <= cache.LIMIT_BYTES


def test_clearing_spares_files_that_are_not_entries(folder):
    fetch(bytes(1000))
    others = [folder / "notes.txt", only_entry(folder).with_name("notes.txt")]
    for path in others:
        path.write_text("mine")
    assert 1000 <= cache.size() < 1100
    cache.clear()
    assert cache.size() == 0
    assert all(path.exists() for path in others)
