"""Ordinary work meets few refusals and notices. Each one that it does meet is listed here, with its reason."""

import pytest

from ..support.common import in_thread

pytestmark = [pytest.mark.posix, pytest.mark.slow]


class Log:
    """Collects all that an agent is refused or told, by the step at which that happened."""

    def __init__(self):
        self.refusals, self.notices = {}, {}

    def do(self, agent, step, *arguments):
        if refusal := getattr(agent, step)(*arguments):
            self.refusals[arguments[0]] = refusal
        elif step == "shell":
            assert agent.result.returncode == 0, agent.result
        if notice := agent.heard():
            self.notices[arguments[0] if arguments else step] = notice

    def run(self, agent, *lines):
        for line in lines:
            self.do(agent, "shell", line)


def by_hand(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new))


def test_one_developer_with_one_agent_over_three_sessions(checkout, start, cart, kind):
    log, agent = Log(), start(kind)
    (checkout.root / ".git/info/exclude").write_text("*.log\nbuild/\n")
    by_hand(cart, "result = 0", "result = Decimal( '0' )")
    log.do(agent, "read", "src/cart.py")
    log.do(agent, "edit", "src/cart.py", "import os\n", "import os\nfrom decimal import Decimal\nimport abc\n")
    log.do(agent, "write", "src/tax.py", "def tax( price ):\n    return price*RATE\n")
    log.run(
        agent, "ruff format --no-cache src/cart.py src/tax.py", "ruff check --no-cache --select I --fix -q src/cart.py"
    )
    log.do(agent, "write", "src/tax.py", "RATE = 0.2\n\n\ndef tax(price):\n    return round(price * RATE, 2)\n")
    log.run(agent, "ls > out.log", "ls -l > out.log", "ls | tee report.txt", "ls -l > report.txt", "rm report.txt")
    log.run(agent, *["mkdir -p build && python -c \"open('build/x', 'w').write('x')\"", "rm -rf build"] * 2)
    log.run(agent, *["python -c \"import os; open('stats.txt', 'w').write(os.urandom(9).hex())\""] * 2, "rm stats.txt")
    log.run(
        agent, "sed -i s/result/amount/g src/cart.py", "mv src/tax.py src/taxes.py", "git mv src/db.py src/store.py"
    )
    log.do(agent, "edit", "docs/guide.md", "the text", "an experiment")
    log.run(agent, "git checkout docs/guide.md", "git stash -u", "git status", "git stash pop")
    log.do(agent, "finish")
    by_hand(cart, "def home():", "def home_folder():")
    log.do(agent, "prompt")
    log.run(agent, "git stash && make --version && git stash pop", "git add -A && git commit -m tax")
    log.do(agent, "exit")

    agent = start(kind)
    log.run(agent, "git switch -c feature")
    log.do(agent, "edit", "src/taxes.py", "0.2", "0.25")
    log.run(agent, "git commit -am rate && git switch -", "echo news >> README.md", "git commit -am news")
    by_hand(cart, "item.price", "item.net_price")
    log.run(agent, "git switch feature", "git rebase --autostash -", "git reset --soft HEAD~", "git commit -m again")
    log.do(agent, "replace", "docs/guide.md", "A new paragraph about taxes.\n")
    log.run(agent, "git checkout -- src/cart.py")
    log.run(agent, "writeguard disown src/cart.py", "git checkout src/cart.py")
    log.do(agent, "exit")

    agent = start(kind)
    log.do(agent, "edit", "docs/guide.md", "about taxes", "about duties")
    log.run(agent, "git add -A", "git commit --amend --no-edit", "git switch - && git merge feature", "git clean -fd")
    log.do(agent, "replace", "README.md", "A line that the user won't like.\n")
    log.do(agent, "finish")
    checkout.git("checkout", ".")
    log.do(agent, "prompt"), log.do(agent, "read", "README.md")

    # The hook can't know that the user asked to revert the user's own edit.
    assert list(log.refusals) == ["git checkout -- src/cart.py"]
    # The first says where that edit is saved. The second keeps the agent from building on a line that is gone.
    assert list(log.notices) == ["git checkout src/cart.py", "README.md" if kind == "opencode" else "prompt"]
    assert "probably by the user" in list(log.notices.values())[-1]


def test_four_agents_at_once_in_their_own_files_and_one_changelog(checkout, start):
    kinds = ["claude", "codex", "gemini", "opencode"]
    (changelog := checkout.root / "CHANGES.md").write_text("".join(f"## {kind}\n\n\n\n" for kind in kinds))
    checkout.commit()

    def work(agent):
        log, name = Log(), f"src/{agent.kind}.py"
        log.do(agent, "write", name, f"def {agent.kind}( x ):\n    return x\n")
        for number in range(3):
            log.do(agent, "read", name)
            log.do(agent, "replace", name, f"{agent.kind}_{number} = [ {number} ]\n")
            log.do(agent, "edit", "CHANGES.md", f"## {agent.kind}\n", f"## {agent.kind}\n- {agent.kind} {number}\n")
            log.run(agent, f"ruff format --no-cache {name}", f"python -B {name}", "git diff --stat")
        return log

    logs = [worker.result(110) for worker in [in_thread(work, start(kind)) for kind in kinds]]
    assert [log.refusals for log in logs] == [{}] * 4
    # Each hears at most once that others are working in the changelog, and nothing else.
    assert {step for log in logs for step in log.notices} == {"CHANGES.md"}
    assert all("is working in CHANGES.md too" in notice for log in logs for notice in log.notices.values())
    assert changelog.read_text().count("\n- ") == 12
