import fcntl
import os
import shutil
import signal
import termios
from contextlib import contextmanager
from functools import partial

import psutil
import pytest

from writeguard.state import read_state

from ..support.checkout import as_on_macos, is_running
from ..support.common import in_thread, until

pytestmark = pytest.mark.posix

# Fails if another is inside.
ALONE = "mkdir inside && python -c '' && rmdir inside && echo done"
# Prints its pid and that of a grandchild, which is in a session of its own and ignores polite signals.
STUBBORN = "import os, signal as s, time; os.setsid(); s.pthread_sigmask(s.SIG_BLOCK, s.valid_signals()); "
STUBBORN += "os.closerange(3, 1000); print(os.getpid(), flush=True); time.sleep(100)"
FAMILY = f"echo $$; python -c '{STUBBORN}' & wait"


@pytest.fixture(autouse=True, params=["here", pytest.param("macos", marks=[pytest.mark.linux, pytest.mark.slow])])
def system(request, checkout):
    checkout.variables |= as_on_macos() if request.param == "macos" else {}


@contextmanager
def holding(checkout, *args, **options):
    """A run that is inside its command, which ends when its input does."""
    with checkout.start("run", *args, "--", "sh", "-c", "echo inside; cat", **options) as run:
        assert run.stdout.readline() == "inside\n"
        yield run


@contextmanager
def family(checkout, script=FAMILY):
    with checkout.start("run", "src", "--", "sh", "-c", script) as run:
        yield run, [int(run.stdout.readline()) for _ in range(2)]


def run_processes(checkout):
    """Return the front, the relay and the supervisor of the only run."""
    [supervisor] = (psutil.Process(member.pid) for member in checkout.snapshot().members if member.tokens)
    return [supervisor.parent().parent(), supervisor.parent(), supervisor]


def test_it_holds_the_paths_while_the_command_runs(checkout):
    with holding(checkout, "src/api", "--read", "README.md", "--note", "generating") as run:
        [lock] = checkout.snapshot().locks
        assert (lock.paths, lock.reads, lock.note) == (("src/api",), ("README.md",), "generating")
        assert run.communicate("")[1] == f"writeguard: Holding src/api, README.md as a reader (#{lock.token}).\n"
    assert checkout.held() == []


@pytest.mark.parametrize(("script", "status"), [("exit 0", 0), ("exit 7", 7), ("kill -TERM $$", 143)])
def test_it_exits_with_the_commands_status(checkout, script, status):
    assert checkout("run", "src", "--", "sh", "-c", script).returncode == status


def test_arguments_reach_the_command_as_they_are(checkout):
    arguments = ["$(touch hacked)", "--", "--wait", "*", "a b"]
    assert checkout("run", "src", "--", "printf", "%s\n", *arguments).stdout.splitlines() == arguments


@pytest.mark.slow
def test_runs_of_one_agent_exclude_each_other_under_xargs(checkout):
    result = checkout.run(
        "xargs", "-P8", "-I{}", "writeguard", "run", ".", "--", "sh", "-c", ALONE, input="1\n" * 12, agent="al"
    )
    assert (result.returncode, result.stdout) == (0, "done\n" * 12)


def test_under_make_the_command_keeps_its_job_slots(checkout):
    rules = f"all: a b c d\na b c d:\n\t@writeguard run src -- $(MAKE) -s one\none:\n\t@{ALONE}\n"
    (checkout.root / "Makefile").write_text(rules)
    result = checkout.run("make", "-j4")
    assert (result.returncode, result.stdout) == (0, "done\n" * 4)
    assert "jobserver" not in result.stderr


def test_it_says_once_for_whom_it_waits_and_is_listed_but_holds_nobody_up_behind_an_agent(checkout):
    checkout("lock", "src/db.py", agent="alice")
    with checkout.start("run", "src", "--", "echo", "ran") as run:
        assert "alice has held src/db.py" in run.stderr.readline()
        checkout.until_queued()
        assert checkout("lock", "src/api", agent="bob").returncode == 0
        checkout("unlock", agent="alice"), checkout("unlock", agent="bob")
        assert run.stdout.read() == "ran\n"
        assert "Waiting" not in run.stderr.read()


def test_behind_another_run_it_keeps_its_place(checkout):
    with holding(checkout, "src/db.py") as first, checkout.start("run", "src", "--", "true") as second:
        checkout.until_queued()
        assert checkout("lock", "src/api", agent="bob").returncode == 1
        first.stdin.close()
        assert second.wait() == 0


@pytest.mark.slow
def test_once_only_runs_are_in_its_way_it_takes_a_place_in_the_queue(checkout):
    checkout("lock", "src/api", agent="alice")
    with holding(checkout, "src/db.py"), checkout.start("run", "src", "--", "true"):
        until(lambda: [waiter.background for waiter in checkout.snapshot().waiters] == [True])
        checkout("unlock", agent="alice")
        until(lambda: [waiter.background for waiter in checkout.snapshot().waiters] == [False])


@pytest.mark.slow
def test_it_waits_while_its_agent_holds_other_paths_and_stops_if_that_takes_one_of_its_own(checkout):
    checkout("lock", "src/api", agent="bob"), checkout("lock", "README.md", agent="alice")
    with checkout.start("run", "src", "--", "true", agent="alice") as run:
        checkout.until_queued()
        checkout("lock", "src/db.py", agent="alice")
        assert "which it belongs to" in run.communicate()[1]
        assert run.returncode == 2


def test_it_gives_up_with_75_and_runs_nothing(checkout):
    with holding(checkout, "src"):
        result = checkout("run", "src", "--wait", "0.3", "--", "echo", "ran")
    assert (result.returncode, result.stdout) == (75, "")


def test_it_never_waits_for_itself(checkout):
    checkout("lock", "src", agent="alice")
    result = checkout("run", "src/api", "--", "true", agent="alice")
    assert result.returncode == 2
    assert "which it belongs to" in result.stderr


def test_runs_under_a_run_are_inside_it_and_exclude_each_other(checkout):
    script = f'writeguard lock README.md; seq 3 | xargs -P 3 -I N writeguard run src/api README.md -- sh -c "{ALONE}"'
    result = checkout("run", "src", "--", "sh", "-c", script)
    assert (result.returncode, result.stdout.count("done\n")) == (0, 3), result.stderr


def test_a_python_program_under_a_run_is_inside_it_on_that_table_alone(checkout, tmp_path):
    code = f"""
import os
from concurrent.futures import ThreadPoolExecutor
from writeguard.state import project_guard

def write(owner):
    with guard.writing(owner, "src/db.py") as pin:
        return pin.within

with project_guard() as guard, guard.exclusive("src/db.py", timeout=0) as lock, ThreadPoolExecutor() as pool:
    run = int(os.environ["WRITEGUARD_TOKEN"])
    print(lock.within == (run,), pool.submit(write, lock.agent).result() == (run, lock.token))
with project_guard(table={str(tmp_path / "other.db")!r}) as other, other.exclusive("src") as lock:
    print(lock.within)
"""
    result = checkout("run", "src", "--", "python", "-c", code)
    assert result.stdout == "True True\n()\n", result.stderr


@pytest.mark.slow
def test_nested_runs_that_cross_are_told_of_their_deadlock(checkout):
    def cross(outer, inner):
        return checkout.start("run", outer, "--", "sh", "-c", f"echo inside; read go; writeguard run {inner} -- true")

    with cross("src", "README.md") as one, cross("README.md", "src") as other:
        assert [run.stdout.readline() for run in (one, other)] == ["inside\n"] * 2
        for run in (one, other):
            print(file=run.stdin, flush=True)
        errors = [run.communicate()[1] for run in (one, other)]
    assert sorted((one.returncode, other.returncode)) == [0, 75]
    assert "Gave up. Deadlock" in "".join(errors)


def test_commands_within_pass_from_any_folder_and_leave_nothing(checkout):
    script = 'cd /; echo $WRITEGUARD_TOKEN; writeguard check "$0/src" && writeguard lock "$0/src/db.py" "$0/README.md"'
    result = checkout("run", "src", "--", "sh", "-c", script, checkout.root)
    assert result.returncode == 0
    assert f"(#{result.stdout.split()[0]})" in result.stderr
    assert checkout.held() == []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_a_wait(checkout, number):
    with holding(checkout, "src"), checkout.start("run", "src", "--", "echo", "ran") as run:
        checkout.until_queued()
        run.send_signal(number)
        checkout.until_queued(0)
        assert run.stdout.read() == ""
        assert run.wait() in (128 + number, -signal.SIGKILL)


def test_a_command_that_tidies_up_on_sigterm_keeps_the_lock_meanwhile(checkout):
    # With no handler, since Python puts one off until `input` returns if the signal comes just before the system call.
    script = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print("ready", flush=True)
signal.sigwait([signal.SIGTERM])
print("tidying", flush=True)
input()
"""
    with checkout.start("run", "src", "--", "python", "-c", script) as run:
        assert run.stdout.readline() == "ready\n"
        run.terminate()
        assert run.stdout.readline() == "tidying\n"
        assert len(checkout.held()) == 1
        run.communicate("\n")
        assert run.returncode == 0


@pytest.mark.parametrize(
    "end",
    [
        lambda run: run.terminate(),
        lambda run: run.kill(),
        lambda run: os.killpg(run.pid, signal.SIGKILL),
        lambda run: os.killpg(run.pid, signal.SIGINT),
    ],
    ids=["term", "kill", "kill-group", "interrupt-group"],
)
@pytest.mark.parametrize("script", [FAMILY, f"echo $$; (python -c '{STUBBORN}' &); cat"], ids=["child", "orphan"])
@pytest.mark.slow
def test_no_descendant_outlives_the_lock(checkout, end, script):
    with family(checkout, script) as (run, pids), checkout.guard() as guard:
        end(run)
        with guard.exclusive("src", timeout=30):
            assert not any(map(is_running, pids))


@pytest.mark.slow
def test_a_child_with_no_variable_or_descriptor_of_the_run_ends_with_a_parent_that_is_told_to(checkout):
    script = "import subprocess; child = subprocess.Popen(['sleep', '100']); print(child.pid, flush=True); child.wait()"
    with checkout.start("run", "src", "--", "python", "-c", script) as run:
        child = int(run.stdout.readline())
        run.terminate()
        assert (run.wait(30), is_running(child)) == (128 + signal.SIGTERM, False)


@pytest.mark.slow
def test_children_that_are_started_while_the_run_is_killed_end_too(checkout):
    script = """
import subprocess
for number in range(300):
    print(subprocess.Popen(["sleep", "100"]).pid, flush=True)
input()
"""
    with checkout.start("run", "src", "--", "python", "-c", script) as run, checkout.guard() as guard:
        pids = [run.stdout.readline()]
        run.kill()
        with guard.exclusive("src", timeout=30):
            pids += in_thread(run.stdout.readlines).result(30)  # A child that lived on would keep the pipe open.
            assert not any(is_running(int(pid)) for pid in pids)


def test_a_command_that_ends_by_itself_may_leave_a_daemon(checkout):
    daemon = int(checkout("run", "src", "--", "sh", "-c", "sleep 100 >/dev/null 2>&1 & echo $!").stdout)
    assert (is_running(daemon), checkout.held()) == (True, [])
    os.kill(daemon, signal.SIGKILL)


@pytest.mark.slow
def test_the_children_of_a_shell_that_became_the_run_are_left_alone(checkout):
    script = 'sleep 100 >/dev/null 2>&1 & echo $!; exec writeguard run src -- sh -c "$0"'
    with checkout.start("-c", script, FAMILY, program="sh") as run:
        stranger, *pids = (int(run.stdout.readline()) for _ in range(3))
        for process in run_processes(checkout)[:0:-1]:
            process.kill()
        assert run.wait(30) == 75
        assert [is_running(pid) for pid in (stranger, pids[1])] == [True, False]
        os.kill(stranger, signal.SIGKILL)


def test_a_revoked_run_ends_its_descendants_and_exits_75(checkout):
    with family(checkout) as (run, pids):
        checkout("revoke", str(checkout.snapshot().locks[0].token))
        assert run.wait(30) == 75
        assert "Lost the lock" in run.stderr.read()
        assert not any(map(is_running, pids))


def test_if_the_process_that_holds_the_lock_is_killed_the_command_is_too(checkout):
    with family(checkout) as (run, pids):
        os.kill(checkout.snapshot().members[0].pid, signal.SIGKILL)
        assert run.wait(30) == 75
        assert not any(map(is_running, pids))
    assert checkout.held() == []


@contextmanager
def at_a_terminal(checkout, *args, **options):
    """Yield the process, and a keyboard that types at it."""
    ours, theirs = os.openpty()
    options["preexec_fn"] = partial(fcntl.ioctl, 0, termios.TIOCSCTTY, 0)
    with (
        open(ours, "wb", buffering=0) as keyboard,
        open(theirs, "rb") as terminal,
        checkout.start(*args, stdin=terminal, **options) as process,
    ):
        yield process, keyboard


# It says when it has had SIGINT. After a line from the terminal and SIGUSR1, it prints how many more signals have come.
LISTENER = """
import os, signal, sys
if sys.argv[1:]: os.setsid()
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])
print("ready", flush=True)
signal.sigwait([signal.SIGINT])
print("heard", flush=True)
print(input(), flush=True)
signal.sigwait([signal.SIGUSR1])
print(len(signal.sigpending()))
"""


@pytest.mark.parametrize("how", ["typed", "to the group", "to the run", "to a group that it has left"])
def test_the_command_has_the_terminal_and_hears_an_interrupt_once(checkout, how):
    leaves = ["leave"] if how.endswith("left") else []
    with at_a_terminal(checkout, "run", "src", "--", "python", "-c", LISTENER, *leaves) as (run, keyboard):
        assert run.stdout.readline() == "ready\n"
        if how == "typed":
            keyboard.write(b"\x03")
        else:
            (os.kill if how == "to the run" else os.killpg)(run.pid, signal.SIGINT)
        assert run.stdout.readline() == "heard\n"
        keyboard.write(b"typed\n")
        assert run.stdout.readline() == "typed\n"
        run.send_signal(signal.SIGUSR1)  # which is passed on after a second interrupt would have been
        assert (run.stdout.readline(), run.wait()) == ("0\n", 0)


def test_ctrl_z_gives_the_shell_its_terminal_back_and_the_lock_stays_until_the_command_has_ended(checkout):
    script = (
        "set -m; writeguard run src -- sh -c 'echo ready; head -n 1'; echo stopped; read go; fg >/dev/null; echo $?"
    )
    with at_a_terminal(checkout, "-c", f"exec 2>&0; {script}", program="bash") as (shell, keyboard):
        assert shell.stdout.readline() == "ready\n"
        keyboard.write(b"\x1a")
        assert shell.stdout.readline() == "stopped\n"
        assert len(checkout.held()) == 1
        keyboard.write(b"go\ntyped\n")
        assert (shell.stdout.read(), checkout.held()) == ("typed\n0\n", [])


def test_ctrl_c_ends_a_shells_loop_of_runs(checkout):
    script = "for n in 1 2; do writeguard run src -- sh -c 'echo ready; [ $0 = 2 ] || exec cat' $n; done"
    with at_a_terminal(checkout, "-c", script, program="bash") as (shell, keyboard):
        assert shell.stdout.readline() == "ready\n"
        keyboard.write(b"\x03")
        assert (shell.stdout.read(), shell.wait(), checkout.held()) == ("", -signal.SIGINT, [])


# It closes what it has inherited, if it is told to, and runs until it is stopped.
WRITER = """
import os, sys, time
if sys.argv[1] == "closes": os.closerange(3, 1000)
print(os.getpid(), flush=True)
while not os.path.exists("stop"): time.sleep(0.001)
"""


@contextmanager
def killed(checkout, which, descriptors, table):
    """Yields the command's pid. The others are stopped, so that they are late to notice."""
    group = {"start_new_session": False, "process_group": 0}  # an orphaned group would be woken by the kernel
    with checkout.start("run", "src", "--table", table, "--", "python", "-c", WRITER, descriptors, **group) as run:
        command = int(run.stdout.readline())
        parents = psutil.Process(command).parents()[:3]
        processes = dict(zip(("supervisor", "relay", "front"), (parent.pid for parent in parents), strict=True))
        assert processes["front"] == run.pid
        try:
            for pid in processes.values():
                os.kill(pid, signal.SIGSTOP)
            for name in reversed(which.split()):
                os.kill(processes[name], signal.SIGKILL)
            until(lambda: not any(is_running(processes[name]) for name in which.split()))
            yield command, [pid for name, pid in processes.items() if name not in which]
        finally:
            (checkout.root / "stop").touch()


@pytest.mark.parametrize(
    ("which", "descriptors"),
    [("supervisor", "closes"), ("relay supervisor", "closes"), ("front relay supervisor", "keeps")],
)
def test_in_a_file_nobody_gets_the_paths_while_the_command_of_a_killed_run_runs(checkout, which, descriptors):
    with killed(checkout, which, descriptors, checkout.table) as (command, others), checkout.guard() as guard:
        assert is_running(command)
        assert not guard.request("bob", "src", ttl=60)
        for pid in others:
            os.kill(pid, signal.SIGCONT)
        if not others:
            (checkout.root / "stop").touch()
        with guard.exclusive("src", timeout=30):
            until(lambda: not is_running(command))  # a process closes its files a moment before it has ended


def test_if_the_front_and_the_supervisor_are_killed_the_descendants_end_before_the_lock(checkout):
    with family(checkout) as (run, pids), checkout.guard() as guard:
        [supervisor] = (member.pid for member in guard.snapshot().members if member.tokens)
        os.kill(supervisor, signal.SIGSTOP)
        run.kill(), os.kill(supervisor, signal.SIGKILL)
        with guard.exclusive("src", timeout=30):
            assert not any(map(is_running, pids))


@pytest.mark.parametrize("kind", ["postgres"])
@pytest.mark.parametrize("which", ["supervisor", "front relay supervisor"])
def test_on_postgresql_the_command_of_a_killed_run_is_ended_first(checkout, new_location, kind, which):
    with killed(checkout, which, "closes", table := new_location(kind)) as (command, others):
        until(lambda: not is_running(command))
        assert len(read_state(table).locks) == 1
        for pid in others:
            os.kill(pid, signal.SIGCONT)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_the_process_that_the_table_names_ends_the_run(checkout, number):
    with holding(checkout, "src") as run, checkout.start("run", "src", "--", "echo", "ran") as waiting:
        checkout.until_queued()
        for member, ended in zip(reversed(checkout.snapshot().members), (waiting, run), strict=True):
            os.kill(member.pid, number)
            assert ended.wait(30) == 128 + number
    assert checkout.held() == []


def test_under_nohup_a_hang_up_ends_neither_the_wait_nor_the_command(checkout):
    nohup = partial(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    command = ("sh", "-c", "kill -HUP $$; echo ran")
    with holding(checkout, "src") as first, checkout.start("run", "src", "--", *command, preexec_fn=nohup) as run:
        checkout.until_queued()
        run.send_signal(signal.SIGHUP)
        first.stdin.close()
        assert (run.stdout.read(), run.wait()) == ("ran\n", 0)


def test_a_services_stopped_process_is_never_hung_up(checkout):
    runs = "for n in 1 2 3 4 5 6; do writeguard run src -- true; done; writeguard run src -- sh -c 'kill $$'"
    with checkout.start("-c", f"sleep 100 & kill -STOP $!; {runs}; echo $!; cat", program="sh") as service:
        assert psutil.Process(int(service.stdout.readline())).status() == psutil.STATUS_STOPPED


def test_a_checkout_can_be_copied_during_a_run_as_the_manual_says(checkout, tmp_path):
    with holding(checkout, "src"):
        shutil.copytree(checkout.root, tmp_path / "copy", ignore=shutil.ignore_patterns("table.db*"))
    assert checkout("lock", "src", agent="bob", cwd="../copy").returncode == 0
