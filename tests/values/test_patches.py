import copy
import json
import random

import jsonpatch
import jsonpointer
import pytest
from hypothesis import given
from hypothesis import strategies as st

from writeguard import JsonPointers, WriteGuard
from writeguard.patches import Footprint, footprint

DOCUMENT = {"todo": [{"a": 1}, [2, 3]], "map": {"0": [1], "-": 2}, "a/b~": {"1": 1}}


def op(kind, path, source=None):
    return {"op": kind, "path": path} | ({"value": 1} if source is None else {"from": source})


@pytest.mark.parametrize(
    ("operation", "with_document", "without"),
    [
        (op("replace", "/todo/0"), "/todo/0", "/todo/0"),
        (op("add", "/todo/-"), "/todo", "/todo"),
        (op("remove", "/todo/1/0"), "/todo/1", "/todo/1"),
        (op("add", "/todo/0/7"), "/todo/0/7", "/todo/0"),
        (op("add", "/todo/9/7"), "/todo/9", "/todo/9"),
        (op("remove", "/map/0"), "/map/0", "/map"),
        (op("remove", "/map/x"), "/map/x", "/map/x"),
        (op("add", "/a~1b~0/1"), "/a~1b~0/1", "/a~1b~0"),
        (op("replace", "/todo/01/0"), "/todo", "/todo"),
        (op("add", ""), "/", "/"),
    ],
)
def test_a_write_that_may_shift_items_takes_the_array(operation, with_document, without):
    assert footprint([operation], DOCUMENT) == Footprint((with_document,), ())
    assert footprint([operation]) == Footprint((without,), ())


def test_move_writes_both_ends_and_copy_and_test_read():
    assert footprint([op("move", "/b", "/todo/0")]) == Footprint(("/todo", "/b"), ())
    assert footprint([op("copy", "/b/0", "/todo/0"), op("test", "/c/1")]) == Footprint(("/b",), ("/todo/0", "/c/1"))


def test_nothing_is_listed_that_another_pointer_covers():
    patch = [
        op("test", "/a/x"),
        op("add", "/a/b"),
        op("add", "/a"),
        op("add", "/a"),
        op("test", "/c/d"),
        op("test", "/c"),
    ]
    assert footprint(patch) == Footprint(("/a",), ("/c",))
    assert footprint([]) == Footprint((), ())


def test_base_puts_the_pointers_under_it():
    assert footprint([op("remove", "/0"), op("test", "")], [1], base="/docs/7") == Footprint(("/docs/7",), ())
    assert footprint([op("add", "/")], base="/docs").write == ("/docs/",)
    assert footprint(jsonpatch.JsonPatch([op("add", "/a")]), base="/").write == ("/a",)
    with pytest.raises(ValueError, match="leading"):
        footprint([], base="docs")


def test_removing_an_earlier_item_is_denied_while_a_later_one_is_locked():
    guard = WriteGuard(style=JsonPointers())
    guard.request("alice", "/todo/3")
    assert not guard.request("bob", *footprint([op("remove", "/todo/0")]).write)


@pytest.mark.parametrize(
    ("operation", "cause"),
    [
        ("add", "must be an object"),
        ({"path": "/a"}, "'op' must"),
        ({"op": ["add"], "path": "/a"}, "'op' must"),
        ({"op": "remove"}, "'path'"),
        ({"op": "add", "path": "/a"}, r"\('add'\).*no 'value'"),
        ({"op": "copy", "path": "/a"}, "no 'from'"),
        (op("add", "a"), "'path'.*leading"),
        (op("move", "/a", "/~"), "'from'.*'~'"),
        (op("move", "/a/b", "/a"), "into itself"),
    ],
)
def test_a_malformed_operation_is_named(operation, cause):
    with pytest.raises(ValueError, match=f"Operation 1.*{cause}"):
        footprint([op("add", "/ok"), operation])


@pytest.mark.parametrize("patch", ["[]", b"[]", op("add", "/a"), None])
def test_a_patch_is_a_list(patch):
    with pytest.raises(ValueError, match="list of operations"):
        footprint(patch)


KEYS = ["a", "b", "0", "1", "-", "", "x/~"]
JSON = st.recursive(
    st.integers(0, 9) | st.text(max_size=2),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=3),
)
POINTERS = st.lists(st.sampled_from([*"/~01-a²", "9" * 2000, "\0"]), max_size=6).map("".join)


@given(st.lists(st.dictionaries(st.sampled_from(["op", "path", "from", "value"]), JSON)), POINTERS, JSON)
def test_any_input_gives_a_footprint_or_a_value_error(junk, pointer, document):
    for patch in (junk, [op("move", "/" + pointer, pointer)], [op("add", "/" + pointer)]):
        try:
            found = footprint(patch, document)
        except ValueError as error:
            assert str(error).startswith("Operation")
        else:
            assert all(JsonPointers().normalize(path) == path for path in found.write + found.read)


def random_value(chance, depth):
    if depth == 0 or chance.random() < 0.15:
        return chance.randrange(10**9)
    children = [random_value(chance, depth - 1) for _ in range(chance.randint(1, 4))]
    return children if chance.random() < 0.5 else dict(zip(chance.sample(KEYS, len(children)), children, strict=True))


def places(value, pointer=""):
    """What is at each pointer: a leaf's value, or a container's type."""
    if not isinstance(value, dict | list):
        return {pointer: value}
    found = {pointer: type(value)}
    for key, child in value.items() if isinstance(value, dict) else enumerate(value):
        found |= places(child, f"{pointer}/{jsonpointer.escape(str(key))}")
    return found


def random_patch(chance, document):
    """One to three operations that apply, each aimed at the document as the ones before have left it."""
    patch, length = [], chance.randint(1, 3)
    while len(patch) < length:
        path, source = chance.choices(list(places(document)), k=2)
        kind = chance.choice(["add", "remove", "replace", "move", "copy", "test"])
        value = jsonpointer.resolve_pointer(document, path) if kind == "test" else random_value(chance, 1)
        if kind in ("add", "move", "copy") and chance.random() < 0.5:
            path += "/" + jsonpointer.escape(chance.choice(KEYS))
        if kind == "move" and path.startswith(source + "/"):
            continue  # the RFC forbids it, and older releases of jsonpatch don't
        operation = {"op": kind, "path": path, "from": source, "value": copy.deepcopy(value)}
        try:
            document = jsonpatch.apply_patch(document, [operation])
        except (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, TypeError):
            continue
        patch.append(operation)
    return patch


def applied(document, *patches):
    for patch in patches:
        document = jsonpatch.apply_patch(document, copy.deepcopy(patch))
    return document


@pytest.mark.parametrize("knows_document", [True, False])
def test_footprints_against_jsonpatch(knows_document):
    independent = 0
    for chance in map(random.Random, range(700)):
        document = {key: random_value(chance, 3) for key in "abc"}
        patches = [random_patch(chance, document) for _ in range(2)]
        guard, granted = WriteGuard(style=JsonPointers()), []
        for agent, patch in zip(("alice", "bob"), patches, strict=True):
            needs = footprint(patch, document if knows_document else ...)
            for changed, _ in places(document).items() ^ places(applied(document, patch)).items():
                assert any(path == "/" or f"{changed}/".startswith(f"{path}/") for path in needs.write), json.dumps(
                    patch
                )
            granted.append(guard.request(agent, *needs.write, read=needs.read))
        if all(granted):
            independent += 1
            assert applied(document, *patches) == applied(document, *reversed(patches))
    assert independent > 100


@pytest.mark.parametrize("token", ["01", "0_1", "+1", " 1", "1 ", "-1", "\u0661"])
def test_whatever_a_library_may_read_as_an_item_stands_for_its_array(token):
    assert ["first", "second"][int(token)] == "second"
    for pointer in (f"/todo/{token}", f"/todo/{token}/done"):
        assert footprint([{"op": "replace", "path": pointer, "value": 1}]).write == ("/todo",)
        assert footprint([{"op": "test", "path": pointer, "value": 1}]).read == ("/todo",)
        assert footprint([{"op": "replace", "path": pointer, "value": 1}], {"todo": {token: {}}}).write == (pointer,)
