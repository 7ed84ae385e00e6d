"""Putting settings into an agent's JSON and TOML files, and taking them out, with all else kept."""

import json
import os
import re
import shutil
import tomllib
from collections.abc import Mapping, MutableMapping
from contextlib import suppress
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

from .._internal import Access
from .._values.text import needs_extra
from .coding_agents.description import PROGRAM, Setting

_MADE_BY_INIT = "Made by `writeguard init"


class Unusable(ValueError):
    """A file can't be changed without the risk of losing some of it."""


def load(name: str | Path) -> dict[str, Any]:
    try:
        text = _text_of(Path(name)).removeprefix("\ufeff")
        is_toml = Path(name).suffix == ".toml"
        settings = tomllib.loads(text) if is_toml else _parse_json(text)
    except ValueError as error:
        raise Unusable(f"{name} can't be parsed: {error}.") from error
    if not isinstance(settings, dict):
        raise Unusable(f"{name} has no object of settings in it.")
    return settings


def value_at(document: Any, keys: tuple[str, ...]) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, Mapping) else None
    return document


def is_there(setting: Setting) -> bool:
    """Return whether the setting is in its file. Any value under our own key counts, unless it is an outdated one."""
    if not setting.keys:
        return bool(_text_of(Path(setting.file)).replace("\r\n", "\n") == setting.value)
    found = value_at(load(setting.file), setting.keys)
    is_found = isinstance(found, list) and setting.value in found if setting.is_an_item else found is not None
    return is_found and not earlier_forms(setting)


def earlier_forms(setting: Setting) -> list[Setting]:
    """Return the outdated values that `init` has once put in this setting's place, and now replaces."""
    if not setting.keys:
        text = _text_of(Path(setting.file)).replace("\r\n", "\n")
        return [setting._replace(value=text)] if _MADE_BY_INIT in text and text != setting.value else []
    return _earlier_forms(load(setting.file), setting)


def _earlier_forms(document: Any, setting: Setting) -> list[Setting]:
    found, new = value_at(document, setting.keys), setting.value
    if isinstance(found, list) and isinstance(new, dict):
        start = json.dumps({"hooks": [{"type": "command", "command": f"command -v {PROGRAM} "}]}).removesuffix('"}]}')
        return [setting._replace(value=item) for item in found if json.dumps(item).startswith(start)]
    is_a_part = isinstance(found, Mapping) and isinstance(new, dict) and "command" in found and found != new
    return [setting._replace(value=found)] if is_a_part and all(new.get(key) == found[key] for key in found) else []


def edited(file: Path, settings: list[Setting], remove: bool) -> str:
    """Return the file's new text, which is empty if nothing is left."""
    edit = partial(_edited_toml, _toml()) if file.suffix == ".toml" else _edited_json
    try:
        text = _text_of(file)
        if not settings[0].keys:
            if text and _MADE_BY_INIT not in text:
                raise ValueError("writeguard didn't make it")
            return "" if remove else settings[0].value
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        plain = text.removeprefix("\ufeff").replace("\r\n", "\n")
        new = edit(plain, settings, remove)
        new.encode()
    except (ValueError, RecursionError) as error:
        raise Unusable(f"{file} can't be changed safely: {error}.") from error
    return mark + new.replace("\n", "\r\n" if "\r\n" in text else "\n") if new.strip() else ""


def lines_for(file: Path, settings: list[Setting]) -> str:
    return edited(Path(os.devnull) / file.name, settings, remove=False)


def save(file: Path, text: str) -> None:
    """Replace a file in one step, since a running agent may read it. A link stays a link."""
    real = Path(os.path.realpath(file))
    if not text and not file.is_symlink():
        real.unlink()
        return
    for folder in reversed(real.parents):
        if not folder.is_dir():
            folder.mkdir()
            Access.in_folder(folder.parent).hand_to_the_owner(folder)
    draft = real.with_name(f".{real.name}.{os.urandom(4).hex()}")
    try:
        draft.touch(exist_ok=False)
        if real.exists():
            shutil.copymode(real, draft)
        draft.write_bytes((text or ("{}\n" if file.suffix == ".json" else "")).encode())
        Access.in_folder(real.parent).hand_to_the_owner(draft)
        draft.replace(real)
    finally:
        draft.unlink(missing_ok=True)


def _edited_json(text: str, settings: list[Setting], remove: bool) -> str:
    if not isinstance(old := _parse_json(text, object_pairs_hook=_without_repeats), dict):
        raise ValueError("it has no object of settings in it")
    document = _changed(deepcopy(old), settings, remove)
    if not _is_plain_json(text):
        from .commented_json import rewritten

        if _parse_json(new := rewritten(text, old, document)) != document:
            raise ValueError("some of its other settings would change their meaning")
        return new
    indent = re.search(r"(?m)^[ \t]+", text)
    new = json.dumps(document, indent=indent[0] if indent else 2, ensure_ascii=False, allow_nan=False)
    ending = "\n" if text.endswith("\n") or not text else ""
    return new + ending if document else ""


def _edited_toml(tomlkit: Any, text: str, settings: list[Setting], remove: bool) -> str:
    """Edit TOML, and check the result. If a new table's header would capture other keys, an inline table is used."""

    def inline(setting: Setting) -> Setting:
        if not isinstance(setting.value, dict):
            return setting
        (table := tomlkit.inline_table()).update(setting.value)
        return setting._replace(value=table)

    meaning = partial(tomllib.loads, parse_float=str)  # As a number, `nan` would differ from itself.
    wanted = _changed(meaning(text), settings, remove)
    for spelled in (settings, list(map(inline, settings))):
        new = str(_changed(tomlkit.parse(text), spelled, remove).as_string()).rstrip("\n") + "\n"
        with suppress(tomllib.TOMLDecodeError):
            if meaning(new) == wanted:
                return new
    raise ValueError("some of its other settings would change their meaning")


def _changed(document: Any, settings: list[Setting], remove: bool) -> Any:
    for setting in settings:
        for earlier in _earlier_forms(document, setting):
            _take_out(document, earlier)
        (_take_out if remove else _put_in)(document, setting)
    return document


def _put_in(document: Any, setting: Setting) -> None:
    *parents, last = setting.keys
    for key in parents:
        if key not in document:
            document[key] = {}
        if not isinstance(document := document[key], MutableMapping):
            raise ValueError(f"its '{key}' has no settings under it")
    if last not in document:
        document[last] = [setting.value] if setting.is_an_item else setting.value
    elif setting.is_an_item:
        if not isinstance(document[last], list):
            raise ValueError(f"its '{last}' isn't a list")
        if setting.value not in document[last]:
            document[last].append(setting.value)


def _take_out(document: Any, setting: Setting) -> None:
    keys, found = setting.keys, value_at(document, setting.keys)
    if setting.is_an_item and isinstance(found, list) and setting.value in found:
        found.remove(setting.value)
        if found:
            return
    elif setting.is_an_item or found != setting.value:
        return
    for depth in reversed(range(len(keys))):
        del (parent := value_at(document, keys[:depth]))[keys[depth]]
        if parent:
            return


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(settings := dict(pairs)) < len(pairs):
        raise ValueError("it has a key twice")
    return settings


def _is_plain_json(text: str) -> bool:
    with suppress(json.JSONDecodeError):
        json.loads(text.strip() or "{}")
        return True
    return False


def _parse_json(text: str, **options: Any) -> Any:
    if _is_plain_json(text):
        return json.loads(text.strip() or "{}", **options)
    try:
        from .commented_json import parse
    except ImportError as error:
        raise ValueError(needs_extra("It isn't plain JSON, and reading JSON with comments", "agents")) from error
    return parse(text)


def _toml() -> Any:
    try:
        import tomlkit
    except ImportError as error:
        raise ValueError(needs_extra("Changing a TOML file", "agents")) from error
    return tomlkit


def _text_of(file: Path) -> str:
    try:
        return file.read_bytes().decode()
    except (FileNotFoundError, NotADirectoryError):
        return ""
