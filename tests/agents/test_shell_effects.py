"""What a command is taken to write, beside what bash and git then do.

Four files are watched: one that is changed, one that is new, one in a new folder, and one that git ignores.
"""

import os

import pytest

from writeguard._agents.shell.git_commands import touched_by
from writeguard._agents.shell.programs import effects_of
from writeguard._agents.shell.words import UNKNOWN

pytestmark = [pytest.mark.posix, pytest.mark.slow]

WATCHED = {"src/cart.py", "src/draft.py", "plans/today.md", "build.log"}
SET_UP = """
echo '*.log' > .gitignore; echo other > docs/cart.py; git add --all; git commit -m start; git branch start
git checkout -b changes-cart; echo theirs > src/cart.py; git commit -am theirs; git checkout -
mkdir plans; echo changed | tee src/cart.py src/db.py src/draft.py plans/today.md build.log
"""

LINES = r"""
git checkout -f -
git checkout -m -
git checkout -- "$FILE" src/cart.py
git checkout "$FILE"
git checkout -f -b new
git checkout --conflict merge src/cart.py
git checkout changes-cart docs
git checkout -- start
git switch --discard-changes start
git restore --source changes-cart -- docs
git restore -SW src
git restore ':!src/cart.py' src
git -c core.pager=cat reset --hard
git -C src -C .. checkout .
git -C "$FILE" checkout .
git --work-tree=docs checkout .
cd docs && git checkout .
cd nowhere && git checkout .
git clean -f
git clean -f plans
git clean -fx -e draft.py
git clean -fX -e draft.py
git clean -fdX -e '!build.log'
git clean -fd -e plans --exclude=draft.py
git clean -fd -e "$FILE"
git stash -- src/db.py
git stash -- src/cart.py
git stash -u -- plans
git stash -a -- build.log
git stash save src/db.py
git stash --staged
git stash pop "$FILE"
git rm -n src/cart.py
git mv -n src/cart.py old.py
git mv src lib
git mv -f docs/cart.py src
git mv README.md src
git mv -f "$FILE" src/cart.py
git mv src/cart.py "$FILE.old"
git commit --squash HEAD -am work
git commit --cleanup strip -am work
git commit --reuse-message HEAD -a
git commit -m work -- src
git add src/draft.py && git commit -i -m work src/db.py
git add src/draft.py && git commit -m work src/db.py
git add plans && git commit -m work plans
git add -u && git commit -m work
git add -u plans src/db.py; git commit -m work
git add -n . && git commit -m work
git add -f build.log && git commit -m work
git stage . && git commit -nm work
cd docs && git add . && git commit -m work
git add . && git reset && git commit -m work
git add . && git reset README.md && git commit -m work
git add . && git reset HEAD src plans && git commit -m work
git add . && git reset -- $(echo src plans) && git commit -m work
git add . && git reset --soft HEAD && git commit -m work
git add . && git restore docs src/db.py && git commit -m work
git add . && git restore --staged src && git commit -m work
git add . && git rm -r --cached plans && git commit -m work
git rm --cached src/cart.py && git commit -m work
echo x 1>> src/cart.py
echo x >& src/cart.py
echo x 2>&1 >&-
(cd docs; echo x) > src/cart.py
for word in a b; do echo $word; done > src/cart.py
case a in a) rm src/cart.py;; esac
cat <<< text > src/cart.py
echo $((1 << 2)); echo '<<END' > src/cart.py
rm -f `echo docs/`src/cart.py
rm -f ''
rm 'src/c'*
rm -f 'src/[c]'*
rm -r plans/
sed -i s/a/b/ src
sed -i --expression=s/a/b/ src/cart.py
sed s/a/b/ -ie src/cart.py
cp "$FILE" src/cart.py
cp src/cart.py "$FILE"
cp -r docs "$FILE"
cp -r docs src
cp -rT docs src
cp --target-directory=src docs/cart.py
mv "$FILE" src/cart.py
mv src/cart.py "$FILE"
mv src/cart.py{,.old}
rm -f {src,plans}/{cart.py,today.md}
rm -f {src,docs}/'{cart,draft}'.py
bash -euo pipefail -c 'rm src/cart.py'
bash --norc -c 'rm src/cart.py'
bash 'rm src/cart.py'
env -i /bin/rm src/cart.py
nice -n 5 timeout 1.5m rm src/cart.py
""".strip().split("\n")
LINES += ["cd src && \\\n  rm cart.py", "echo $((1 << shift))\nrm src/cart.py", "cat < src/cart.py"]


@pytest.fixture
def bash(checkout):
    def bash(line):
        return checkout.run("bash", "-c", line, input="", variables={"FILE": "README.md"})

    assert bash(f"set -e{SET_UP}").returncode == 0
    return bash


def foreseen(checkout, line):
    effects = effects_of(line, str(checkout.root))
    names = [
        os.path.normpath(name)
        for name in (*effects.writes, *(n for _, names in touched_by(effects.git) for n in names))
    ]
    assert UNKNOWN not in "".join(names + [command.folder for command in effects.git])
    return {path for path in WATCHED if any((checkout.root / path).is_relative_to(name) for name in names)}


def written_or_committed(checkout, bash, line):
    def texts():
        return {path: (checkout.root / path).is_file() and (checkout.root / path).read_text() for path in WATCHED}

    before = texts()
    bash(line)
    committed = bash("git diff --name-only --no-renames start HEAD").stdout.split()
    return {path for path, text in texts().items() if text != before[path] or path in committed}


@pytest.mark.parametrize("line", LINES)
def test_it_foresees_just_what_the_command_writes_or_commits(checkout, bash, line):
    assert foreseen(checkout, line) == written_or_committed(checkout, bash, line)


@pytest.mark.parametrize(
    ("earlier", "line"),
    [
        ("git add src/draft.py", "git stash --staged"),
        ("git add src/draft.py", "git rm --cached src/draft.py && git commit -m work"),
        ("git rm -f src/cart.py", "git commit -m work src"),
        ("git rm -f src/cart.py", "git reset src && git commit -m work"),
        ("git stash -u", "git stash apply"),
        ("git branch src", "git checkout -- src"),
        (
            "git add plans; git commit -m a; git tag a; git reset start; echo new > plans/today.md",
            "git checkout a -- plans",
        ),
    ],
)
def test_it_goes_by_what_earlier_commands_have_left(checkout, bash, earlier, line):
    assert bash(earlier).returncode == 0
    assert foreseen(checkout, line) == written_or_committed(checkout, bash, line)


@pytest.mark.parametrize(
    "word",
    [
        "{a,b}{,.old}-{c,d}",
        "{8..11}",
        "{3..1}{a,b}",
        "{08..11}",
        "{1..003}",
        "{0..10}",
        "{1..'3'}",
        "{a}{1..}",
        "{a,1..2}",
    ],
)
def test_braces_name_the_files_that_they_do_in_bash(checkout, bash, word):
    names = [str(checkout.root / name) for name in bash(f"echo {word}").stdout.split()]
    assert list(effects_of(f"tee {word}", str(checkout.root)).writes) == names


@pytest.mark.parametrize("word", ["{a,b}" * 100, "{1..999999999}", f"{{1..{'9' * 5000}}}"], ids=lambda word: word[:15])
def test_braces_with_too_many_choices_leave_the_other_words_known(checkout, word):
    assert foreseen(checkout, f"rm {word} src/cart.py") == {"src/cart.py"}


def test_a_first_commit_is_foreseen_too(checkout, bash):
    bash("git checkout --orphan first; git rm -rf --cached .")
    assert foreseen(checkout, "git add . && git commit -m work plans") == {"plans/today.md"}


@pytest.mark.parametrize(
    ("line", "reads"),
    [
        ("cat 'app/[id]'/*", ["app/[id]/page.tsx"]),
        ("cat README.md 2>/dev/null", ["README.md"]),
        ("cat README.md 1>/dev/null", []),
        ("true ||\n  cat README.md", []),
        ("cat - README.md", ["README.md"]),
        ("sed -n 1,9p README.md", ["README.md"]),
        ("sed -n 2,9p README.md", []),
        ("cat README.md | wc -l", []),
        ("echo $(cat README.md)", []),
    ],
    ids=lambda value: str(value)[:30],
)
def test_what_it_prints_for_the_agent_is_read(checkout, line, reads):
    checkout.write("app/[id]/page.tsx", "app/i/page.tsx")
    assert effects_of(line, str(checkout.root)).reads.keys() == {str(checkout.root / name) for name in reads}
