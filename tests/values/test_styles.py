import datetime
import enum
import os
import unicodedata
import uuid
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from writeguard import FilePaths, InvalidPath, JsonPointers, SlashPaths, WriteGuard
from writeguard._values import file_paths
from writeguard._values.style_names import style_named
from writeguard.state import StateFile

NFC, NFD = (unicodedata.normalize(form, "Café") for form in ("NFC", "NFD"))


@pytest.fixture(params=["slash", "pointer", "file"])
def style(request, tmp_path):
    return {"slash": SlashPaths(), "pointer": JsonPointers(), "file": FilePaths(tmp_path)}[request.param]


@pytest.mark.parametrize(
    ("written", "canonical"),
    [
        *((written, "/a/b") for written in ("/a/b", "a/b", "//a///b/", "a/b/**", "/a/b/**/", PurePosixPath("a/b"))),
        *((written, "/") for written in ("/", "//", "**", "/**")),
        (NFD, f"/{NFC}"),
        ("/.git/a b/...", "/.git/a b/..."),
    ],
)
def test_slash_paths_unify(written, canonical):
    assert SlashPaths().normalize(written) == canonical


@pytest.mark.parametrize(
    ("written", "cause", "other_style"),
    [
        ("", "empty", "JsonPointers"),
        ("/a/./b", "'.' segment", "FilePaths"),
        ("/a/..", "'..' segment", "FilePaths"),
        ("/src\\app.py", "backslash", "FilePaths"),
        *((written, "'*'", "JsonPointers") for written in ("/src/*.py", "/a/**/b", "/a/**/**", "/a**")),
        *((written, "white space", "JsonPointers") for written in ("/ a", "/a /b", "/a\u00a0")),
        *((written, "control", "JsonPointers") for written in ("/a\n", "/a\x7fb", "/a\x85b")),
    ],
)
def test_slash_paths_refuse_with_the_cause_and_a_style_that_takes_it(written, cause, other_style):
    with pytest.raises(InvalidPath) as caught:
        SlashPaths().normalize(written)
    assert cause in str(caught.value)
    assert other_style in str(caught.value)
    assert caught.value.path == written


def test_pointers_keep_every_key_as_it_is():
    style = JsonPointers()
    assert style.normalize("") == style.normalize("/") == "/"
    for pointer in ("/a/", "//a", "/ /*/../\\", f"/{NFD}", "/~0~1", "/\n"):
        assert style.normalize(pointer) == pointer


@pytest.mark.parametrize(("written", "cause"), [("a/b", "leading '/'"), ("/a~", "'~'"), ("/a~2", "'~'")])
def test_pointers_refuse(written, cause):
    with pytest.raises(InvalidPath, match=cause):
        JsonPointers().normalize(written)


def test_joined_pointers_with_lookalike_keys_do_not_overlap():
    style = JsonPointers()
    assert (style.join("a/b"), style.join("a~1b")) == ("/a~1b", "/a~01b")
    guard = WriteGuard(style=style)
    assert guard.request("alice", style.join("a/b"))
    assert guard.request("bob", style.join("a~1b"))


def test_an_empty_key_is_a_segment_like_any_other():
    guard = WriteGuard(style=JsonPointers())
    assert guard.request("alice", "/a/", "//x")
    assert guard.request("bob", "/a/b", "/x", "//y")
    assert not any(guard.request("bob", path) for path in ("/a", "/a//c", "//x/1", ""))


def test_join_takes_keys_that_have_one_spelling(style):
    assert style.join("todo", 3).lstrip("/") == "todo/3"
    assert style.join() in ("/", ".")
    key, day, colour = uuid.UUID(int=0xAB), datetime.date(2027, 1, 2), enum.Enum("Colour", {"RED": "red"}).RED
    assert style.join(key, day, colour) == style.join("00000000-0000-0000-0000-0000000000ab", "2027-01-02", "red")
    for segment in (True, 1.5, None, datetime.datetime(2027, 1, 2), b"a"):
        with pytest.raises(TypeError, match="segment"):
            style.join(segment)


@pytest.mark.parametrize("key", ["", ".", "..", "a/b", "a\\b", "**", "a*"])
def test_join_refuses_a_key_that_is_not_one_segment(key, tmp_path):
    for style in (SlashPaths(), FilePaths(tmp_path)):
        with pytest.raises(InvalidPath):
            style.join("a", key)


def test_every_style_has_the_same_limits(style):
    lead = "" if isinstance(style, FilePaths) else "/"
    longest, deepest = lead + "x" * (2048 - len(lead)), lead + "/".join("a" * 256)
    assert (style.normalize(longest), style.normalize(deepest)) == (longest, deepest)
    refused = {longest + "x": "bytes", lead + "é" * 1025: "bytes", deepest + "/a": "segments"}
    for path, cause in (refused | {lead + "a\0": "NUL", lead + "a\ud800": "surrogate"}).items():
        with pytest.raises(InvalidPath, match=cause):
            style.normalize(path)


def test_the_limit_holds_for_the_canonical_spelling_too():
    with pytest.raises(InvalidPath, match="bytes"):
        SlashPaths().normalize("x" * 2048)
    with pytest.raises(InvalidPath, match="segments"):
        JsonPointers().normalize("/" * 257)


def test_other_types_are_refused_and_subclasses_become_plain(style):
    class Fancy(str):
        def __str__(self):
            return "something else"

    name = style.join("a")
    assert type(style.normalize(Fancy(name))) is str
    assert style.normalize(Fancy(name)) == name
    for several in (["/a"], ("/a",)):
        with pytest.raises(TypeError, match=r"\*paths"):
            style.normalize(several)
    for other in (b"/a", None, 3):
        with pytest.raises(TypeError, match="path"):
            style.normalize(other)


def test_a_name_gives_back_a_style_that_spells_the_same(tmp_path):
    for style in (SlashPaths(), JsonPointers(), FilePaths(tmp_path, case_sensitive=False, follow_symlinks=False)):
        assert repr(style_named(WriteGuard(style=style).snapshot().style)) == repr(style)


def test_every_spelling_of_a_file_meets_one_lock(tmp_path):
    guard = WriteGuard(style=FilePaths(tmp_path))
    assert guard.request("alice", "./notes//plan.md").paths == ("notes/plan.md",)
    others = ["notes/plan.md", tmp_path / "notes/plan.md", "notes\\plan.md", "x/../notes/plan.md", "notes/**", "**"]
    for spelling in (*others, ".", tmp_path, f"../{tmp_path.name}/notes"):
        assert not guard.request("bob", spelling)
    assert guard.request("bob", "notes/[id].md", "notes/plan.md.bak")


def test_case_and_unicode_form_are_folded(tmp_path):
    guard = WriteGuard(style=FilePaths(tmp_path, case_sensitive=False))
    assert guard.request("alice", f"{NFC}.md")
    assert not guard.request("bob", f"{NFD.upper()}.MD")
    exact = FilePaths(tmp_path, case_sensitive=True)
    assert exact.normalize(NFD) == NFC != exact.normalize(NFC.upper())


@pytest.mark.parametrize("follow", [True, False])
def test_files_refuse_what_is_outside_or_a_pattern(tmp_path, follow):
    style = FilePaths(tmp_path / "root", follow_symlinks=follow)
    for path in ("..", "a/../../b", tmp_path / "root2", "/etc/passwd", "/**"):
        with pytest.raises(InvalidPath, match="outside"):
            style.normalize(path)
    for path, cause in {"": "empty", "src/*.py": "pattern", "*/../a": "pattern"}.items():
        with pytest.raises(InvalidPath, match=cause):
            style.normalize(path)


@pytest.mark.posix
def test_a_link_locks_its_target(tmp_path):
    root = tmp_path / "root"
    (root / "real/deep").mkdir(parents=True)
    for link, target in {"link": "real/deep", "dangling": "real/new.txt", "out": ".."}.items():
        (root / link).symlink_to(target)
    (tmp_path / "alias").symlink_to(root)
    style = FilePaths(tmp_path / "alias")
    assert style.normalize("link/not/yet.txt") == "real/deep/not/yet.txt"
    assert style.normalize("link/../x") == "real/x"
    assert style.normalize("dangling") == "real/new.txt"
    assert style.normalize(tmp_path / "alias/link") == style.normalize(root / "link") == "real/deep"
    with pytest.raises(InvalidPath, match="outside"):
        style.normalize("out/secret")
    literal = FilePaths(tmp_path / "alias", follow_symlinks=False)
    assert literal.normalize(tmp_path / "alias/link/x") == literal.normalize(root / "link/x") == "link/x"


@pytest.mark.posix
def test_a_link_is_found_under_every_spelling_that_the_style_unifies(tmp_path):
    (tmp_path / NFD).symlink_to("one")
    (tmp_path / "Link").symlink_to("two")
    assert FilePaths(tmp_path, case_sensitive=True).normalize(f"{NFC}/x") == "one/x"
    folding = FilePaths(tmp_path, case_sensitive=False)
    assert {folding.normalize(name) for name in ("Link", "LINK", "link")} == {"two"}


@pytest.mark.posix
def test_a_root_may_have_characters_that_its_files_may_not(tmp_path):
    root = tmp_path / "odd*\\name"
    root.mkdir()
    assert FilePaths(root).normalize(root / "a") == "a"


def test_case_is_probed_without_writing(tmp_path, monkeypatch):
    (tmp_path / "Readme").touch()
    folds = (tmp_path / "README").exists()
    before = tmp_path.stat().st_mtime_ns
    assert FilePaths(tmp_path).normalize("A") == ("a" if folds else "A")
    assert tmp_path.stat().st_mtime_ns == before
    monkeypatch.setattr(file_paths.os.path, "lexists", lambda path: os.path.basename(path).lower() == "readme")
    assert FilePaths(tmp_path).normalize("A") == "a"


@pytest.mark.parametrize(("system", "spelling"), [("ext4", "A"), ("vfat", "a"), (None, "a")])
def test_an_empty_mount_point_does_not_go_by_its_parents_disk(tmp_path, monkeypatch, system, spelling):
    (root := tmp_path / "mount").mkdir()
    monkeypatch.setattr(file_paths.os.path, "ismount", lambda folder: folder == root)
    monkeypatch.setattr(file_paths, "_file_system_at", lambda folder: system)
    assert FilePaths(root).normalize("A") == spelling


def test_linux_says_which_file_system_is_mounted():
    assert file_paths._file_system_at(PurePosixPath("/proc")) == (
        "proc" if os.path.exists("/proc/self/mounts") else None
    )


@pytest.mark.parametrize(("written", "read"), [("a.txt.", "a.txt"), ("b. /a.txt ", "b/a.txt"), ("link/../x", "x")])
@pytest.mark.windows
def test_names_that_windows_takes_for_one(tmp_path, written, read):
    assert FilePaths(tmp_path).normalize(written) == read


@pytest.mark.posix
def test_stored_locks_load_whatever_has_become_of_their_names(tmp_path):
    (tmp_path / "a*b").touch()
    (tmp_path / "link").symlink_to("target")
    with WriteGuard(style=FilePaths(tmp_path), state=StateFile(on_corrupt="raise")) as guard:
        lock = guard.request("alice", "a*b", "./~/x", "./file:/x", "./c:/x", "link", ttl=600)
    for name in ("a*b", "link"):
        (tmp_path / name).unlink()
    with WriteGuard(style=FilePaths(tmp_path), state=StateFile(on_corrupt="raise")) as guard:
        assert [(loaded.paths, loaded.links) for loaded in guard.snapshot().locks] == [(lock.paths, ("link",))]


def test_a_bad_root_or_option_is_named(tmp_path):
    (tmp_path / "file").touch()
    for root in ("", tmp_path / "file"):
        with pytest.raises(ValueError, match="root"):
            FilePaths(root)
    for option in ("case_sensitive", "follow_symlinks"):
        with pytest.raises(TypeError, match=option):
            FilePaths(tmp_path, **{option: "no"})


PIECES = [*"/\\.*~01 aA\0\n\ud800ßİ\u0345\u212a", "..", "**", NFC, NFD, "loop", "Link", "up"]


@pytest.mark.posix
def test_any_text_is_refused_or_gets_a_spelling_that_stays(tmp_path):
    for link, target in {"loop": "loop", "Link": "A/a", "up": "..", "ß": "Link"}.items():
        (tmp_path / link).symlink_to(target)
    styles = [SlashPaths(), JsonPointers()]
    styles += [FilePaths(tmp_path, case_sensitive=c, follow_symlinks=f) for c in (True, False) for f in (True, False)]

    @given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join) | st.text(), st.sampled_from(["", "/"]))
    def check(text, lead):
        for style in styles:
            try:
                canonical = style.normalize(lead + text)
            except InvalidPath as error:
                assert str(error).isprintable()
            else:
                again = f"./{canonical}" if canonical.partition("/")[0] == "~" else canonical  # not the home folder
                assert style.normalize(again) == style._normalize_without_disk(canonical) == canonical
                links = style._places([lead + text], ()).links
                assert tuple(map(style._normalize_without_disk, links)) == links

    check()


@pytest.mark.parametrize("style", [SlashPaths(), JsonPointers()])
def test_the_quick_check_agrees_with_the_full_one(style):
    def answer(path):
        try:
            return style.normalize(path)
        except InvalidPath:
            return None

    class Slow(str):
        pass

    for char in map(chr, range(0x100)):
        for path in (f"/{char}", f"/a{char}", f"/{char}a", f"/a{char}b", f"{char}/a", f"/{char}{char}/a"):
            assert answer(path) == answer(Slow(path))
