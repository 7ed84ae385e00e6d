"""Alice holds `src/cart.py`, which she has changed, and `src/draft.py`, which is new."""

import pytest

from writeguard._agents.shell.programs import effects_of
from writeguard._agents.shell.syntax import parse_any_line, split_plain_line

from ..support.checkout import Checkout

pytestmark = pytest.mark.posix

COMMIT = 'git commit -m "$(cat <<\'EOF\'\nDon\'t "rm src/cart.py"; echo > src/cart.py\nEOF\n)"'

BLOCKED = [
    *r"""
echo x > src/cart.py
echo x>>src/cart.py
make 2> src/cart.py
make &> "src/cart.py"
> src/cart.py
echo $(date) >| ./src/../src/cart.py
echo x | sudo tee -a README.md src/cart.py
sed -i s/a/b/ src/cart.py
sed -i '' -e 's/a;b/c>d/' src/*.py
sed -Ei.bak s/a/b/ src/cart.py
sed --in-place -e s/a/b/ src/cart.py
/bin/rm -f src/{db,cart}.py
rm -rf src
LC_ALL=C rm -- src/c*.py
mv src/cart.py old.py
mv README.md src/cart.py
mv src lib
cp docs/cart.py src
cp -t src docs/cart.py
cp -r docs/. src
cd src && rm cart.py
(cd docs; ls); rm src/cart.py
if true; then rm src/cart.py; fi
bash -lc 'cd src; echo "x" > cart.py'
git checkout -- .
git checkout src/cart.py
git checkout HEAD -- src
git checkout -f
git checkout changes-cart
git switch changes-cart
git checkout -b new changes-cart
git -C src restore .
git restore --staged --worktree 'src/*.py'
git reset --hard
git clean -fd
git stash
git stash push -u -m wip -- src/draft.py
git rm -f src/cart.py
git mv src/cart.py docs
git commit -am work
git commit -m work src/cart.py
git add -A && git commit -m work
git add src/draft.py; git commit
git switch only-remote
git pull --autostash
git -c rebase.autoStash=true rebase changes-cart
git undo
timeout -s KILL 5 rm src/cart.py
env -u X rm src/cart.py
cd nowhere; rm src/cart.py
printf $'it\'s' > src/cart.py
rm **/cart.py
echo $(rm src/cart.py)
""".strip().split("\n"),
    "cat > src/cart.py <<'EOF'\nit's text\nEOF",
    "cat <<EOF >src/cart.py\ntext\nEOF",
    "ls # don't\nrm \\\n  src/cart.py",
    f"echo '{'x' * 200_000}' > src/cart.py",
    f"git add . && {COMMIT}",
    f"bash -c '{': one two; ' * 500}rm src/cart.py'",
]

EVERYDAY = [
    *r"""
ls -la src
pwd
cat src/cart.py
cat < src/cart.py
cat src/cart.py > copy.py
cat src/*.py | wc -l
head -n 20 src/cart.py
tail -f /dev/null &
sed -n '1,40p' src/cart.py
sed 's/a/b/' src/cart.py > out.py
sed -i s/a/b/ src/db.py
sed -i 's#src/cart.py#x#' README.md
sed -i -f src/cart.py README.md
sed -e 's/-i/x/' src/cart.py
nl -ba src/cart.py | sed -n 1,9p
grep -rn "rm src/cart.py" .
grep '>' src/cart.py
grep ">" src/cart.py
grep \> src/cart.py
grep -c ';' rm src/cart.py
rg -n 'a -> b' src/cart.py 2>/dev/null
awk '$1 > 3' src/cart.py
find . -name '*.py' -exec wc -l {} \;
find src -name __pycache__ | xargs rm -rf
diff src/cart.py src/db.py > changes.diff
diff <(sort src/cart.py) <(sort src/db.py)
wc -l src/cart.py 2>&1
python src/cart.py >&2
python -c "print(1 > 0)" src/cart.py
python -m pytest src/cart.py -q 2>&1 | tail -20
pytest | tee test.log
ruff check src/cart.py
mypy src > /tmp/mypy.txt
npm test -- --watch=false
npm run build >build.log 2>&1 &
make -j4 && make install
cargo test || true
go vet ./...
docker run --rm -v "$PWD:/app" image rm src/cart.py
ssh host 'rm src/cart.py'
curl -s -o /dev/null -w '%{http_code}' localhost:8000
echo "rm src/cart.py"
echo rm src/cart.py
echo 'x > src/cart.py'
echo x # > src/cart.py
echo $(date) rm src/cart.py
echo $((3 > 2))
echo src/cart.py >> .gitignore
echo x > src/cart.py.bak
echo x > "$OUT"
echo x > 'src/*.py'
echo "unclosed > src/cart.py
printf '%s\n' a b > src/new.py
[[ a > src/cart.py ]] && echo later
[ -f src/cart.py ] && echo there
for f in src/*.py; do wc -l "$f"; done
cd docs && echo x > cart.py
cd docs; rm -f src/cart.py
cd "$DIR" && rm src/cart.py
(cd src && ls) && rm -f cart.py
mkdir -p src/api && touch src/api/__init__.py
chmod +x src/db.py
rm src/db.py
rm -f src/*.pyc
rm src
rm -rf build dist node_modules
cp src/cart.py cart_backup.py
cp src/cart.py docs
cp -r src /tmp/src-copy
cp README.md src
cp -r notes/. src
cp -n README.md src/cart.py
mv README.md src/
mv src/db.py src/store.py
tar czf backup.tgz src
writeguard run src/db.py -- sed -i s/a/b/ src/db.py
git status --short
git diff src/cart.py
git diff > work.patch
git log --oneline -5 -- src/cart.py
git show HEAD:src/cart.py
git blame src/cart.py
git branch -a
git fetch origin
git add src/cart.py
git checkout -b feature
git checkout -B feature HEAD
git checkout same-cart
git checkout -- src/db.py README.md
git checkout -- docs
git switch -c feature
git restore --staged src/cart.py
git restore -S .
git restore docs
git reset
git reset HEAD src/cart.py
git reset --soft HEAD
git clean -n
git clean -fdn
git clean -fd --dry-run
git clean -fdX
git clean -fd docs
git clean -fd -e draft.py
cd docs && git clean -fd
git stash list
git stash show -p
git stash drop
git stash push -m "src/cart.py" -- src/db.py
git rm --cached src/cart.py
git commit -m "touch src/cart.py"
git commit --amend --no-edit
git commit -a --dry-run
git commit -m work src/db.py
git add src/db.py && git commit -m work
git -C /nowhere reset --hard
git checkout --help
""".strip().split("\n"),
    "cat > notes.md <<'EOF'\nrm src/cart.py\necho it's > src/cart.py\nEOF",
    "python - <<EOF\nprint(1 << 2 > src/cart.py)\nEOF\nls",
    f"git add README.md && {COMMIT}",
]


@pytest.fixture
def agent(checkout, start):
    checkout.write("docs/cart.py", "notes/today.md")
    checkout.commit()
    checkout.git("branch", "same-cart")
    checkout.git("checkout", "-b", "changes-cart")
    (checkout.root / "src/cart.py").write_text("another branch's\n")
    checkout.commit()
    checkout.git("update-ref", "refs/remotes/origin/only-remote", "HEAD")
    checkout.git("config", "alias.undo", "checkout -- .")
    checkout.git("checkout", "-")
    for name in ("cart", "draft", "db"):
        (checkout.root / f"src/{name}.py").write_text("changed\n")
    checkout("lock", "src/cart.py", "src/draft.py", agent="alice")
    checkout("disown", ".")  # Only the locks matter here.
    return start("gemini")


@pytest.mark.slow
def test_a_command_that_plainly_writes_anothers_file_is_blocked(checkout, agent):
    assert [line[:80] for line in BLOCKED if "alice has held" not in (agent.shell(line, runs=False) or "")] == []
    assert {owner for owner, _ in checkout.held()} == {"alice"}


@pytest.mark.slow
def test_over_a_hundred_everyday_commands_pass(agent):
    assert len(EVERYDAY) > 100
    assert [line for line in EVERYDAY if agent.shell(line, runs=False)] == []


def test_a_line_that_is_split_without_tree_sitter_comes_out_the_same():
    def commands(parsed):
        return [(command.words, command.after in ("|", "&&"), command.before == "||") for command in parsed]

    plain = [line for line in BLOCKED + EVERYDAY if split_plain_line(line)]
    assert len(plain) > 100
    assert [line for line in plain if commands(split_plain_line(line)) != commands(parse_any_line(line))] == []


@pytest.mark.slow
def test_everyday_edits_pass(checkout, agent):
    (checkout.root / "app/[id]").mkdir(parents=True)
    names = ["src/db.py", "src/cart.py.orig", "src/Cart.py", "app/[id]/$page.tsx", "é *.md", "../outside", ".env"]
    assert [name for name in names if agent.write(name) or agent.replace(name) or agent.write(name, "again")] == []


def test_a_command_starts_in_the_folder_that_its_call_names_and_keeps_no_lock(checkout, agent):
    assert "alice has held" in agent.send(agent.before("shell", command="rm cart.py", dir_path="src"))
    assert agent.shell("echo mine > mine.txt") is None
    assert {owner for owner, _ in checkout.held()} == {"alice"}
    assert "wrote mine.txt" in checkout("log").stdout


@pytest.mark.slow
def test_a_commit_is_checked_for_what_is_staged_unless_the_line_unstages_first(checkout, agent):
    checkout.git("add", "--all")
    assert "alice has held" in agent.shell(COMMIT)
    assert agent.shell("git restore --staged src/cart.py src/draft.py && git commit -m mine") is None


@pytest.mark.slow
@pytest.mark.parametrize(
    "line",
    [
        "git stash pop -- {}",
        "git stash apply -- {}",
        "git checkout -- {}",
        "git switch -- {}",
        "git clean -f -e {}",
        "git reset -- {} && git commit -- {}",
    ],
)
def test_no_word_of_a_command_reaches_git_as_an_option(checkout, agent, line):
    checkout.git("stash")
    (file := checkout.root / "src/cart.py").write_text("uncommitted")
    agent.shell(line.replace("{}", "--output=src/cart.py"))
    assert file.read_text() == "uncommitted"


@pytest.mark.slow
def test_a_stash_that_would_come_back_over_anothers_file_is_blocked(checkout, agent):
    checkout.git("stash")
    for name in ("", "0", "stash@{0}", "-- 0"):
        assert "alice has held" in agent.shell(f"git stash pop {name}")


@pytest.mark.slow
def test_git_is_checked_whatever_the_names_and_in_each_checkout_of_the_line(checkout, sandbox, tmp_path, agent):
    other = Checkout.create(sandbox, tmp_path / "other", "cafe\u0301.md", "README.md")
    other.commit()
    other("lock", "cafe\u0301.md", agent="bob")
    assert "bob has held" in agent.shell("git restore docs; git -C ../other restore .", runs=False)
    assert "alice has held" in agent.shell("cd docs && git mv -f guide.md ../src/cart.py", runs=False)
    assert agent.shell("git -C ../other restore README.md; git mv README.md ../elsewhere", runs=False) is None


def test_removing_a_symlink_counts_as_a_write_to_its_target(checkout, agent):
    (checkout.root / "held.py").symlink_to("src/cart.py")
    (checkout.root / "free.py").symlink_to("src/db.py")
    assert "alice has held" in agent.shell("rm held.py", runs=False)
    assert agent.shell("rm free.py", runs=False) is None


@pytest.mark.parametrize(
    "piece", ["'", '"a', '"\\', "$(", "((", "<<a\n", "[[ ", "`", "a ", "{a,", "\\", "sh -c ", "\0"]
)
@pytest.mark.slow
def test_a_long_line_of_anything_is_no_error(piece, tmp_path):
    assert effects_of(piece * 30_000, str(tmp_path)).writes == {}


def test_the_names_that_a_line_stands_for_are_bounded(tmp_path):
    assert len(effects_of("tee" + "".join(f" {n}-{{1..9999}}" for n in range(230)), str(tmp_path)).writes) <= 10_230


@pytest.mark.parametrize(
    ("line", "may_write"),
    [
        *((line, False) for line in ("ls -la | wc -l", "git -C src log -3", "sed -n '1,9p' a", "cat a 2>/dev/null")),
        *((line, False) for line in ("find . -name '*.py'", "cd src && rg -n x | sort | head", "echo $(git status)")),
        *((line, True) for line in ("find . -delete", "sort -o a a", "git diff --output=a", "sed -n 'w a' b", "make")),
        *((line, True) for line in ('cat a > "$B"', "echo $(make)", "$TOOL", 'find . "$ACTION"', "ls; (", "git stash")),
        *((line, True) for line in ("rg --pre x y", "git -c core.pager=x log", "for a in b; do make; done", "A=$(x)")),
    ],
)
def test_only_a_line_that_plainly_reads_goes_unwatched(tmp_path, line, may_write):
    assert effects_of(line, str(tmp_path)).may_write == may_write
