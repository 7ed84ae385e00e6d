"""`footprint(..., ids=)`: by example, and against a plain applier that knows ids and nothing of footprints."""

import copy
import random
from collections import Counter

import jsonpatch
import jsonpointer
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from writeguard import JsonPointers, WriteGuard
from writeguard.patches import Footprint, footprint

DOCUMENT = {
    "todo": [{"id": 7, "text": "write", "parts": []}, {"id": "a/b~", "text": "test", "parts": []}, {"id": 9}],
    "done": [],
    "mixed": [{"id": 1}, {"text": "no id"}],
    "twins": [{"id": 1}, {"id": "1"}],
}


def op(kind, path, value=1, source=None):
    return {"op": kind, "path": path} | ({"value": value} if source is None else {"from": source})


def needs(*patch):
    before = copy.deepcopy((DOCUMENT, patch))
    found = footprint(patch, DOCUMENT, ids="id")
    assert (DOCUMENT, patch) == before
    return found


@pytest.mark.parametrize(
    ("operation", "writes", "plain"),
    [
        (op("replace", "/todo/id=7/text"), ["/todo/id=7/text"], "/todo/0/text"),
        (op("remove", "/todo/id=a~1b~0"), ["/todo/id=a~1b~0"], "/todo/1"),
        (op("add", "/todo/-", {"id": 5}), ["/todo/id=5"], "/todo/-"),
        (op("add", "/todo/0", {"id": "x/"}), ["/todo/id=x~1"], "/todo/0"),
        (op("add", "/todo/id=9", {"id": 5}), ["/todo/id=5"], "/todo/2"),
        (op("add", "/done/0", {"id": 7}), ["/done/id=7"], "/done/0"),
        (op("move", "/todo/id=9", source="/todo/id=7"), ["/todo/id=7"], "/todo/1"),
        (op("move", "/todo/id=7", source="/todo/id=7"), ["/todo/id=7"], "/todo/0"),
        (op("move", "/done/-", source="/todo/id=7"), ["/todo/id=7", "/done/id=7"], "/done/-"),
        (op("copy", "/done/-", source="/todo/id=7"), ["/done/id=7"], "/done/-"),
        (op("replace", "/todo/id=7/id", 8), ["/todo/id=7", "/todo/id=8"], "/todo/0/id"),
        (op("replace", "/todo/id=7/id", "7"), ["/todo/id=7/id"], "/todo/0/id"),
        (op("replace", "/todo/id=7", {"id": 8}), ["/todo/id=7", "/todo/id=8"], "/todo/0"),
        # These turn one kind of array into the other.
        (op("replace", "/todo/id=7/id", 9), ["/todo"], "/todo/0/id"),
        (op("remove", "/todo/id=7/id"), ["/todo"], "/todo/0/id"),
        (op("add", "/todo/-", {"id": True}), ["/todo"], "/todo/-"),
        (op("add", "/done/-", "text"), ["/done"], "/done/-"),
        (op("copy", "/todo/-", source="/todo/id=7"), ["/todo"], "/todo/-"),
        (op("add", "/mixed/1/id", 2), ["/mixed"], "/mixed/1/id"),
        # These go by index.
        (op("replace", "/mixed/0/id", 2), ["/mixed/0/id"], "/mixed/0/id"),
        (op("add", "/twins/0/text"), ["/twins/0/text"], "/twins/0/text"),
        (op("add", "/twins/-", {"id": 2}), ["/twins"], "/twins/-"),
    ],
)
def test_what_one_operation_writes_and_how_it_is_spelled(operation, writes, plain):
    found = needs(operation)
    assert (list(found.write), [each["path"] for each in found.patch]) == (writes, [plain])


def test_a_test_and_the_source_of_a_copy_read_their_item():
    found = needs(op("test", "/todo/id=9/id", 9), op("copy", "/title", source="/todo/id=7/text"))
    assert found == Footprint(("/title",), ("/todo/id=9/id", "/todo/id=7/text"))
    assert jsonpatch.apply_patch(DOCUMENT, found.patch)["title"] == "write"


def test_a_move_into_the_next_item_becomes_a_remove_and_an_add_that_share_nothing_with_the_document():
    target = "/todo/id=a~1b~0/parts"
    found = needs(op("move", f"{target}/-", source="/todo/id=7"), op("add", f"{target}/id=7/parts/-"))
    assert [(each["op"], each["path"]) for each in found.patch[:2]] == [
        ("remove", "/todo/0"),
        ("add", "/todo/0/parts/-"),
    ]
    assert jsonpatch.apply_patch(DOCUMENT, found.patch)["todo"][0]["parts"] == [
        {"id": 7, "text": "write", "parts": [1]}
    ]
    assert DOCUMENT["todo"][0]["parts"] == []


@pytest.mark.parametrize(
    ("patch", "cause"),
    [
        ([op("replace", "/todo/0/text")], r"Operation 0 .*'/todo' goes by id.*'/todo/id=\.\.\.'"),
        ([op("remove", "/todo/1")], "goes by id"),
        ([op("test", "/todo/-")], "goes by id"),
        ([op("add", "/todo/0/text")], "goes by id"),
        ([op("move", "/done/-", source="/todo/0")], "goes by id"),
        ([op("remove", "/todo/id=8")], "'/todo' has no item 'id=8'"),
        ([op("remove", "/todo/id=7"), op("test", "/todo/id=7")], "Operation 1 .*has no item 'id=7'"),
        ([op("remove", "/twins/id=1")], "don't all have a distinct 'id'"),
        ([op("add", "/todo/4", {"id": 1})], "has 3 items, so it has no index '4'"),
        ([op("remove", "/mixed/01")], "no index '01'"),
        ([op("remove", "/absent")], "the document has no member 'absent'"),
        ([op("add", "/todo/id=7/text/x")], "neither an object nor an array"),
        ([op("move", "/todo/id=7/parts/-", source="/todo/id=7")], "into itself"),
        ([op("remove", "")], "whole document"),
        ([op("add", "/todo/-", {"id": "\0"})], "NUL"),
    ],
)
def test_a_patch_that_does_not_fit_is_refused_with_its_cause(patch, cause):
    with pytest.raises(ValueError, match=cause):
        needs(*patch)


def test_a_bad_ids_is_named():
    for ids, error in ((["id"], TypeError), (True, TypeError), (b"id", TypeError), ("", ValueError)):
        with pytest.raises(error, match=r"^ids "):
            footprint([], DOCUMENT, ids=ids)
    with pytest.raises(ValueError, match="ids needs the document"):
        footprint([], ids="id")


def test_the_member_is_escaped_too_and_a_base_comes_first():
    found = footprint([op("remove", "/a~1b=1")], ({"a/b": 1},), base="/docs/3", ids="a/b")
    assert (found.write, found.patch[0]["path"]) == (("/docs/3/a~1b=1",), "/0")


def test_without_ids_the_patch_comes_back_as_it_is_and_footprints_compare_by_their_pointers():
    found = footprint(iter(patch := [op("remove", "/todo/0")]), DOCUMENT)
    assert found.patch == patch
    assert {found} == {Footprint(("/todo",), ())}
    assert found != Footprint(("/done",), ())


# The plain truth


def names_in(array):
    """The token for each item."""
    ids = [item.get("id") if isinstance(item, dict) else None for item in array]
    names = [f"id={jsonpointer.escape(str(id))}" for id in ids if type(id) in (str, int)]
    return names if len(set(names)) == len(array) else [str(index) for index in range(len(array))]


def places(value, pointer=""):
    """What is at each pointer: a leaf's value, or a container's type. The order of items with ids is no part of it."""
    if not isinstance(value, dict | list):
        return {pointer: value}
    names = map(jsonpointer.escape, value) if isinstance(value, dict) else names_in(value)
    found = {pointer: type(value)}
    for name, child in zip(names, value.values() if isinstance(value, dict) else value, strict=True):
        found |= places(child, f"{pointer}/{name}")
    return found


def locate(top, pointer, is_new=False):
    container, key = top, "document"
    for depth, token in enumerate(tokens := pointer.split("/")[1:], 1):
        container, is_last = container[key], is_new and depth == len(tokens)
        if isinstance(container, dict):
            key = jsonpointer.unescape(token)
        elif not isinstance(container, list):
            raise LookupError
        elif is_last and (token == "-" or (token.isdigit() and int(token) <= len(container))):
            key = len(container) if token == "-" else int(token)
        else:
            key = names_in(container).index(token)
    return container, key


def as_meant(document, patch):
    top = {"document": copy.deepcopy(document)}
    for operation in copy.deepcopy(patch):
        kind, value = operation["op"], operation.get("value")
        if kind in ("move", "copy"):
            container, key = locate(top, operation["from"])
            value = copy.deepcopy(container[key])
            if kind == "move" and operation["from"] == operation["path"]:
                continue
            if kind == "move":
                del container[key]
        container, key = locate(top, operation["path"], kind in ("add", "move", "copy"))
        if kind in ("remove", "replace", "test") and isinstance(container, dict) and key not in container:
            raise LookupError
        if kind == "remove":
            del container[key]
        elif kind in ("add", "move", "copy") and isinstance(container, list):
            container.insert(key, value)
        elif kind != "test":
            container[key] = value
    return top["document"]


def random_item(chance, depth):
    id = chance.choice([chance.randrange(30), str(chance.randrange(30)), f"a/{chance.randrange(3)}~"])
    parts = {"parts": random_array(chance, depth - 1)} if depth else {}
    return {"id": id, "text": chance.randrange(10**9), **parts}


def random_array(chance, depth):
    items = [random_item(chance, depth) for _ in range(chance.randint(0, 4))]
    return [*items, chance.randrange(10**9)] if chance.random() < 0.15 else items


def random_operation(chance, document):
    known = places(document)
    items = [pointer for pointer in known if known.get(pointer.rpartition("/")[0]) is list] or ["/a"]
    arrays = [pointer for pointer, kind in known.items() if kind is list] or ["/a"]
    kind = chance.choice(["add", "remove", "replace", "move", "move", "copy", "test"])
    path, source = (chance.choice(chance.choice([items, items, [*known][1:] or items])) for _ in range(2))
    if kind in ("add", "move", "copy") and chance.random() < 0.6:
        path = f"{chance.choice(arrays)}/{chance.choice('-012')}"
    elif chance.random() < 0.1:
        path = f"{path.rpartition('/')[0]}/{chance.choice(['0', 'id=3', 'id'])}"
    value = chance.choice([random_item(chance, 1), random_item(chance, 0), chance.randrange(30)])
    return {"op": kind, "path": path, "from": source, "value": value}


def random_patch(chance, document, seen):
    """Up to four operations that fit, each aimed at the document as the ones before have left it."""
    patch, current = [], document
    for _ in range(chance.randint(1, 4)):
        operation = random_operation(chance, current)
        try:
            if operation["op"] == "move" and operation["path"].startswith(operation["from"] + "/"):
                raise LookupError
            after = as_meant(current, [operation])
        except (LookupError, ValueError):
            with pytest.raises(ValueError, match=f"Operation {len(patch)} "):
                footprint([*patch, operation], document, ids="id")
            seen["refused"] += 1
            continue
        if operation["op"] == "test":
            container, key = locate({"document": current}, operation["path"])
            operation["value"] = copy.deepcopy(container[key])
        patch, current = [*patch, operation], after
    return patch


def check_two_patches(chance, seen):
    document = {key: random_array(chance, 1) for key in "abc"}
    original, guard, granted = copy.deepcopy(document), WriteGuard(style=JsonPointers()), []
    patches = [random_patch(chance, document, seen) for _ in range(2)]
    for agent, patch in zip(("alice", "bob"), patches, strict=True):
        found, meant = footprint(patch, document, ids="id"), as_meant(document, patch)
        assert jsonpatch.apply_patch(document, copy.deepcopy(found.patch)) == meant, patch
        for changed, _ in places(document).items() ^ places(meant).items():
            assert any(f"{changed}/".startswith(f"{path}/") for path in found.write), (changed, patch)
        seen["respelled"] += len(found.patch) > len(patch)
        granted.append(bool(found.write) and guard.request(agent, *found.write, read=found.read))
    assert document == original
    if all(granted):
        try:
            one, other = (as_meant(document, first + second) for first, second in (patches, patches[::-1]))
        except (LookupError, ValueError):
            return  # A position, or the item to go before, is gone. That is refused, and nothing is misplaced.
        assert places(one) == places(other), patches
        seen["independent"] += 1


def test_every_change_lies_under_the_footprint_and_the_plain_patch_does_what_was_meant():
    seen = Counter()
    for seed in range(600):
        check_two_patches(random.Random(seed), seen)
    assert min(seen[kind] for kind in ("refused", "respelled", "independent")) >= 5, seen


@given(st.integers(0, 2**64))
@settings(max_examples=5 * settings().max_examples)
@pytest.mark.slow
def test_the_same_on_seeds_that_a_long_search_makes_fresh(seed):
    check_two_patches(random.Random(seed), Counter())
