"""A pytest plugin: without `--all`, leave out what needs a server or a browser, or takes long."""

import pytest

_SERVERS = ("postgres", "pgbouncer")


def slow_except(values, *quick):
    return [pytest.param(value, marks=() if value in quick else pytest.mark.slow) for value in values]


def pytest_addoption(parser):
    parser.addoption("--all", action="store_true", help="also PostgreSQL, PgBouncer, the browser and the slow tests")
    parser.addoption("--rest", action="store_true", help="only what --all adds")


def _is_quick(item):
    params = item.callspec.params if hasattr(item, "callspec") else {}
    if item.get_closest_marker("slow") or {"server", "page"} & {*item.fixturenames}:
        return False
    if any(isinstance(value, str) and value in _SERVERS for value in params.values()):
        return False
    # Each kind of caller meets the guard in memory. On the other tables, the mix of them all has to do.
    return params.get("table", "memory") == "memory" or len(params.get("wait", "mixed")) > 1


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--all"):
        is_rest = config.getoption("--rest")
        config.hook.pytest_deselected(items=[item for item in items if _is_quick(item) == is_rest])
        items[:] = [item for item in items if _is_quick(item) != is_rest]
