"""`restore`, and the store that it reads."""

import json
import os
import shutil
import stat
import sys
import time
from contextlib import suppress

import pytest

from writeguard._agents.saved import checkouts, limits
from writeguard._agents.saved.git_status import Repositories
from writeguard._agents.saved.record import Record
from writeguard._agents.saved.watch import look

from ..support.checkout import Checkout, assert_one_line_error
from ..support.common import HOSTILE, PROJECT, in_thread, until
from .conftest import CART

pytestmark = [pytest.mark.posix, pytest.mark.slow]

WORK = CART.replace("result = 0", "result = Decimal(0)")
WIPE = "git diff --binary | git apply -R"


@pytest.fixture
def place(checkout):
    return checkouts.Checkout.of(str(checkout.root))


@pytest.fixture
def wiped(start, cart):
    """Alice's edit has been undone by bob, who is returned."""
    start(agent="alice").edit("src/cart.py", "result = 0", "result = Decimal(0)")
    (bob := start("codex", agent="bob")).shell(WIPE)
    assert cart.read_text() == CART
    return bob


def looked(place, *named):
    with Record.locked(place) as record:
        remarks = look(record, named)
        record.save()
    return record, remarks


def test_it_lists_and_prints_and_a_second_restore_changes_nothing(checkout, wiped, cart):
    assert checkout("restore").stdout.startswith("src/cart.py: work by alice, undone ")
    assert (checkout("restore", "cart.py", "--print", cwd="src").stdout, cart.read_text()) == (WORK, CART)
    assert checkout("restore", "src/cart.py").stdout == "Restored the work by alice in src/cart.py.\n"
    assert ("already" in checkout("restore", "src/cart.py").stdout, cart.read_text()) == (True, WORK)
    assert checkout("restore").stdout == "No undone work is saved.\n"
    assert "(by alice)" in wiped.shell("git checkout .")


def test_it_merges_into_the_file_as_it_is_now(checkout, wiped, cart):
    wiped.replace("src/cart.py", "# committed\n"), checkout.commit(), wiped.edit("src/cart.py", "json\n", "csv\n")
    assert checkout("restore", "src").returncode == 0
    assert cart.read_text() == WORK.replace("json\n", "csv\n") + "# committed\n"


def test_on_a_conflict_it_changes_no_file_and_saved_keeps_what_it_replaces(checkout, start, cart):
    cart.write_text(WORK), (readme := checkout.root / "README.md").write_text("The user's text\n")
    start().shell(WIPE)
    cart.write_text(later := CART.replace("result = 0", "result = 0.0"))
    result = checkout("restore", ".")
    assert (result.returncode, cart.read_text(), "user" in readme.read_text()) == (1, later, False)
    assert "--saved" in result.stdout
    assert (checkout("restore", ".", "--saved").returncode, cart.read_text()) == (0, WORK)
    assert checkout("restore", "src/cart.py", "--print").stdout == later


def test_a_folder_gets_back_only_what_the_last_call_undid(checkout, start, cart):
    (checkout.root / "src/db.py").write_text("An idea that was rightly given up\n")
    (agent := start()).shell(WIPE)
    cart.write_text(WORK), agent.shell(WIPE)
    assert checkout("restore", "src").stdout == "Restored the work by the user in src/cart.py.\n"


def test_taking_back_ones_own_change_does_not_hide_anothers_loss(checkout, wiped, cart):
    wiped.replace("src/cart.py"), wiped.shell("git checkout .")
    assert (checkout("restore", "src/c*.py").returncode, cart.read_text()) == (0, WORK)


def test_git_reads_an_earlier_copy_by_the_id_in_the_list(checkout, wiped, place):
    id = checkout("restore").stdout.split()[-1].rstrip(")")
    assert checkout.run("git", "show", id).returncode != 0
    objects = {"GIT_ALTERNATE_OBJECT_DIRECTORIES": f"{place.folder}/objects"}
    assert checkout.run("git", "show", id, variables=objects).stdout == WORK


def test_it_respects_a_lock_unless_that_is_its_agents_own(checkout, wiped, cart):
    wiped.shell("writeguard lock src")
    result = checkout("restore", "src/cart.py")
    assert (result.returncode, "bob has held src" in result.stdout, cart.read_text()) == (1, True, CART)
    wiped.shell("writeguard restore src/cart.py")
    assert cart.read_text() == WORK


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["README.md"], "No undone work is saved for 'README.md'"),
        ([""], "is empty"),
        (["--print"], "need a PATH"),
        (["../outside"], "no git work tree"),
        (["src/cart.py", "README.md"], "README.md"),
    ],
)
def test_bad_input_changes_nothing(checkout, wiped, cart, arguments, cause):
    assert_one_line_error(checkout("restore", *arguments), cause)
    assert cart.read_text() == CART


def test_modes_links_odd_names_binary_files_and_deletions_come_back(checkout, start):
    names = ["-rf", ":(glob)x", "a b'$(c)*.py", HOSTILE, os.fsdecode(b"caf\xe9"), "empty", "deep/er/binary"]
    contents = [b"one\r\n", b"two", b"three", b"four", b"five", b"", bytes(range(256)) * 9000]
    (checkout.root / "deep/er").mkdir(parents=True)
    for name, content in zip(names, contents, strict=True):
        (checkout.root / name).write_bytes(content)
    (checkout.root / "-rf").chmod(0o750), (checkout.root / "link").symlink_to("/nowhere")
    (checkout.root / "README.md").unlink()
    (agent := start()).shell("eval 'git reset --hard; git clean -fd'")
    assert agent.heard().isprintable()
    assert checkout("restore", ".").returncode == 0
    assert [(checkout.root / name).read_bytes() for name in names] == contents
    assert (stat.S_IMODE((checkout.root / "-rf").stat().st_mode), os.readlink(checkout.root / "link")) == (
        0o750,
        "/nowhere",
    )
    assert not (checkout.root / "README.md").exists()


def test_the_command_in_a_notice_works_as_it_stands(checkout, start):
    checkout.write(*(names := ["-rf", "a b'$(touch c)*.py"]))
    (agent := start(variables={"PATH": "/usr/bin:/bin"})).shell("eval 'git clean -f'")
    assert agent.run(agent.heard().partition("back: ")[2]).returncode == 0
    assert [(checkout.root / name).exists() for name in (*names, "c")] == [True, True, False]


@pytest.mark.parametrize("setting", ["core.autocrlf", "sha256"])
def test_it_merges_whatever_gits_line_endings_or_hashes(sandbox, tmp_path, start, setting):
    (root := tmp_path / "other").mkdir()
    other, ending = Checkout(sandbox, root), "\n" if setting == "sha256" else "\r\n"
    other.git("init", *(["--object-format=sha256"] if setting == "sha256" else []))
    other.git("config", "core.autocrlf", str(setting != "sha256"))
    (file := root / "cart.py").write_text(CART, newline=ending), other.commit(), file.write_text(WORK, newline=ending)
    start().shell("cd ../other && eval 'git checkout .'")
    file.write_text(f"{CART}later\n", newline=ending)
    assert (other("restore", "cart.py").returncode, file.read_bytes().decode()) == (
        0,
        f"{WORK}later\n".replace("\n", ending),
    )


def test_it_writes_through_no_symlink_that_has_taken_a_folders_place(checkout, wiped, tmp_path):
    (tmp_path / "outside").mkdir(), shutil.rmtree(checkout.root / "src")
    (checkout.root / "src").symlink_to(tmp_path / "outside")
    assert checkout("restore", ".").returncode == 2
    assert list((tmp_path / "outside").iterdir()) == []


def test_check_can_wait_and_takes_no_lock(checkout):
    checkout("lock", "src", agent="alice")
    assert checkout("check", "src", "--wait", "0.1").returncode == 1
    waiting = in_thread(checkout, "check", "src", "--wait", "1m", agent="bob")
    until(lambda: checkout.snapshot().members)
    checkout("unlock", agent="alice")
    assert (waiting.result(30).returncode, checkout.held(), "bob" in checkout("log").stdout) == (0, [], False)


# The store


def test_it_is_private_and_reaches_no_commit_or_clone(checkout, wiped, place, tmp_path):
    assert stat.S_IMODE(os.stat(os.path.dirname(place.folder)).st_mode) == 0o700
    checkout.git("clone", "--mirror", ".", tmp_path / "mirror")
    for folder in (checkout.root, tmp_path / "mirror"):
        assert (
            "Decimal"
            not in checkout.run(
                "git", "cat-file", "--batch-all-objects", "--batch", cwd=folder, errors="replace"
            ).stdout
        )
    os.chmod(os.path.dirname(place.folder), 0o755)
    assert "isn't a folder of yours alone" in wiped.shell("make")


def test_it_moves_with_its_checkout(checkout, sandbox, wiped, tmp_path):
    moved = Checkout(sandbox, checkout.root.rename(tmp_path / "moved"))
    assert moved("restore", "src/cart.py", "--print").stdout == WORK


def test_format_1_is_still_read(checkout, place, cart, start):
    shutil.copytree(PROJECT / "tests/fixtures/saved-1", place.folder), os.chmod(os.path.dirname(place.folder), 0o700)
    (checkout.root / "notes.md").write_text("A plan\n")
    assert "src/cart.py: work by alice" in checkout("restore").stdout
    assert (checkout("restore", "src/cart.py").returncode, cart.read_text()) == (0, WORK)
    assert "notes.md (by alice)" in start().shell("git clean -f")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("files.json", "", "files.json is damaged"),
        ("files.json", '{"version": 1, "files": {"a": 3}}', "files.json is damaged"),
        ("undone.json", '{"version": 2}', "Upgrade writeguard"),
        (
            "undone.json",
            json.dumps({"version": 1, "losses": [[".git/config", 0, "", [], [], "", 0, "", 1, [], 0]]}),
            "damaged",
        ),
    ],
)
def test_a_record_that_it_cannot_understand_is_refused_and_kept(checkout, wiped, place, cart, name, text, cause):
    with open(f"{place.folder}/{name}", "w") as file:
        file.write(text)
    cart.write_text("changed\n")
    assert_one_line_error(checkout("restore"), cause)
    assert (cause in wiped.shell("make"), wiped.read("README.md")) == (True, None)
    with open(f"{place.folder}/{name}") as file:
        assert file.read() == text


def test_a_damaged_copy_is_never_put_back(checkout, wiped, place, cart):
    record, _ = looked(place)
    os.truncate(name := record.objects.file_of(record.losses[0].saved), os.path.getsize(name) - 5)
    assert_one_line_error(checkout("restore", "src/cart.py", "--saved"), "is damaged")
    assert cart.read_text() == CART


def with_a_fault(checkout, fault, number, *arguments, **options):
    return checkout.run(
        sys.executable, PROJECT / "tests/children/failing_writes.py", fault, str(number), *arguments, **options
    )


@pytest.mark.timeout(300)
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_a_kill_or_a_full_disk_at_any_point_of_a_hook_loses_nothing_that_was_saved(checkout, start, place, cart, fault):
    (agent := start()).shell("make --version")
    event = json.dumps(agent.before("shell", command="make"))
    for number in range(1, 100):
        cart.write_text(work := WORK.replace("Decimal(0)", f"Decimal({number})")), looked(place)
        checkout.git("checkout", "."), (checkout.root / "new.txt").write_text(f"new {number}")
        result = with_a_fault(checkout, fault, number, "hook", "--for", "claude", input=event)
        assert checkout("restore", "src/cart.py", "--print").stdout == work
        if result.returncode == 0:
            break
        assert fault == "kill" or (result.returncode, "No space left" in result.stderr) == (2, True)
    assert 8 < number < 99


@pytest.mark.timeout(300)
@pytest.mark.parametrize("fault", ["kill", "full"])
def test_nor_does_one_in_restore_leave_a_file_half_restored(checkout, place, cart, fault):
    readme = checkout.root / "README.md"
    committed, work = (CART, readme.read_text()), (WORK, "A new text\n")
    for number in range(1, 100):
        (
            cart.write_text(work[0]),
            readme.write_text(work[1]),
            looked(place),
            checkout.git("checkout", "."),
            looked(place),
        )
        result = with_a_fault(checkout, fault, number, "restore", ".")
        assert (cart.read_text() in (CART, WORK), readme.read_text() in (committed[1], work[1])) == (True, True)
        assert (checkout("restore", ".").returncode, cart.read_text(), readme.read_text()) == (0, *work)
        assert (list(checkout.root.rglob(".writeguard-*")), "draft" in checkout("restore").stdout) == ([], False)
        if result.returncode == 0:
            break
    assert 8 < number < 99


def test_past_a_limit_the_largest_untracked_are_skipped_and_the_user_is_told_once(checkout, place, cart, monkeypatch):
    monkeypatch.setattr(limits, "MOST_UNTRACKED", 20), monkeypatch.setattr(limits, "LARGEST_UNTRACKED", 1000)
    checkout.write("web/app.js", *(f"web/modules/{number % 5}/{number}.js" for number in range(30)))
    cart.write_text("tracked\n" * 1000), (checkout.root / "dump.sql").write_text("x" * 1001)
    record, [remark] = looked(place)
    assert (sorted(record.files), "dump.sql, web/modules/." in remark) == (["src/cart.py", "web/app.js"], True)
    record, remarks = looked(place, "web/modules/0/0.js")
    assert ("web/modules/0/0.js" in record.files, remarks) == (True, [])


def test_the_hook_passes_that_on_to_the_user(checkout, start):
    agent = start()
    (checkout.root / "huge").touch(), os.truncate(checkout.root / "huge", limits.LARGEST_UNTRACKED + 1)
    outputs = [agent.hook(agent.before("shell", command="make")).stdout for _ in range(2)]
    assert ("too large to be saved: huge" in json.loads(outputs[0])["systemMessage"], outputs[1]) == (True, "")


def pruned(place, monkeypatch, days=0, most_bytes=1 << 30):
    with monkeypatch.context() as patch, Record.locked(place) as record:
        patch.setattr(limits, "MOST_BYTES", most_bytes)
        patch.setattr(time, "time", lambda now=time.time(): now + days * 86_400)  # noqa: B008
        record.pruned_at = 0
        limits.prune_if_due(record)
    return {record.objects.read(id)[:6] for id, _ in record.objects.listing()}


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"days": 6}, {b"latest", b"undone", b"former"}),
        ({"days": 8}, {b"latest"}),
        ({"most_bytes": 25_000}, {b"latest", b"undone"}),
        ({"most_bytes": 1}, {b"latest"}),
    ],
)
def test_the_latest_copy_never_expires_and_undone_work_goes_last(checkout, place, monkeypatch, options, left):
    for name in ("undone", "former", "latest"):
        (checkout.root / name).write_bytes(name.encode() + os.urandom(10_000))
    looked(place), (checkout.root / "undone").unlink(), checkout.git("add", "former"), checkout.git("commit", "-m", "x")
    looked(place)
    assert pruned(place, monkeypatch, **options) == left
    assert (checkout("restore", "undone").returncode == 0) == (b"undone" in left)


@pytest.mark.linux
def test_a_file_that_a_sandbox_has_masked_is_not_taken_for_gone(checkout, place):
    checkout.write("secret"), looked(place)
    masked = "bwrap", "--dev-bind", "/", "/", "--dev-bind", "/dev/null", checkout.root / "secret"
    assert checkout.run(*masked, "writeguard", "restore").stdout == "No undone work is saved.\n"


@pytest.mark.parametrize("line", ["make", "cd inner && git checkout .", "git -C inner stash", "make inner/deeper/file"])
def test_the_hook_runs_no_program_that_another_repositorys_settings_name(checkout, sandbox, tmp_path, start, line):
    """An agent's sandbox may make such a repository, and the hook runs outside that sandbox."""
    for name in ("inner", "inner/deeper"):
        (inner := Checkout.create(sandbox, checkout.root / name, "file")).commit()
        (inner.root / ".git/info/attributes").write_text(f"* filter={inner.root.name}\n")
    checkout.git("add", "deeper", cwd="inner")
    for name in ("inner", "inner/deeper"):
        checkout.git("config", f"filter.{name.rpartition('/')[2]}.clean", f"touch {tmp_path}/ran; cat", cwd=name)
        (file := checkout.root / name / "file").write_text(file.read_text().upper())
    start().begin("shell", command=line).end()
    assert not (tmp_path / "ran").exists()
    checkout.git("status", cwd="inner")
    assert (tmp_path / "ran").exists()


def test_the_hook_writes_through_no_link_that_a_sandbox_has_left_in_the_store(checkout, wiped, place, cart, tmp_path):
    (outside := tmp_path / "outside").write_text("kept")
    for name in ("draft", "objects/draft", *(name for name in os.listdir(place.folder) if name.startswith("news-"))):
        with suppress(FileNotFoundError):
            os.unlink(f"{place.folder}/{name}")
        os.symlink(outside, f"{place.folder}/{name}")
    cart.write_text("by hand\n")
    assert (wiped.shell(WIPE), outside.read_text()) == (None, "kept")


def test_a_write_that_comes_just_after_gits_answer_is_not_taken_for_committed(start, place, cart, monkeypatch):
    call, real = start(agent="alice").begin_write("src/cart.py", WORK), Repositories.uncommitted

    def uncommitted(repositories):
        statuses = real(repositories)
        if cart.read_text() != WORK:
            cart.write_text(WORK)
        return statuses

    monkeypatch.setattr(Repositories, "uncommitted", uncommitted)
    looked(place), call.end()
    assert "(by alice)" in start("codex").shell("git checkout .")


def test_a_tracked_file_is_saved_and_restored_whatever_its_size(checkout, place, cart, monkeypatch):
    monkeypatch.setattr(limits, "LARGEST_UNTRACKED", 10)
    cart.write_text(WORK), looked(place), checkout.git("checkout", "."), looked(place)
    assert (checkout("restore", "src").returncode, cart.read_text()) == (0, WORK)
