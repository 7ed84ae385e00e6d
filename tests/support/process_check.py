"""Finds, in source code, any way to start a process other than the sandbox, and any way around its environment."""

import ast
import re

_STARTS_A_PROCESS = re.compile(
    r"""(?x)
    subprocess\.(?!(PIPE|STDOUT|DEVNULL|TimeoutExpired|CalledProcessError)$).*
    | (os|posix|nt)\.(system|popen|fork|forkpty|startfile|posix_spawnp?|exec[lv]p?e?|spawn[lv]p?e?|\*)
    | (multiprocessing|pty|pexpect|_posixsubprocess|webbrowser|venv)(\..*)?
    | concurrent\.futures\.(process\b.*|ProcessPoolExecutor|\*)
    | asyncio\.(subprocess\b.*|create_subprocess_.*|\*)
    | (anyio|trio)\.(.*\.)?((run|open)_process|to_process\b.*|\*)
    | playwright\..*_playwright
    """
)
_STARTS_ON_ANY_OBJECT = re.compile(r"subprocess_(exec|shell)|runpytest_subprocess")
_IMPORTERS = ("__import__", "importlib.import_module")


def offences(source):
    tree = ast.parse(source)
    names = _imported_names(tree)
    inner = {id(node.value) for node in ast.walk(tree) if isinstance(node, ast.Attribute)}
    found = [f"imports {target}" for target in names.values() if _STARTS_A_PROCESS.fullmatch(target)]
    for node in ast.walk(tree):
        target = _dotted(node, names)
        if _STARTS_A_PROCESS.fullmatch(target) or (target == "subprocess" and id(node) not in inner):
            found.append(f"line {node.lineno}: uses {target}")
        if isinstance(node, ast.Attribute) and _STARTS_ON_ANY_OBJECT.fullmatch(node.attr):
            found.append(f"line {node.lineno}: uses {node.attr}")
        if _replaces_environment(node):
            found.append(f"line {node.lineno}: replaces the environment")
    return found


def _imported_names(tree):
    names = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                package = alias.name.partition(".")[0]
                names[alias.asname or package] = alias.name if alias.asname else package
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                target = f"{node.module}.{alias.name}"
                names[target if alias.name == "*" else alias.asname or alias.name] = target
    for node in ast.walk(tree):
        match node:
            case ast.Assign([ast.Name(name)], value) if target := _dotted(value, names):
                names.setdefault(name, target)
    return names


def _dotted(node, names):
    """What an expression refers to, if it is reached from an import."""
    match node:
        case ast.Name(name):
            return names.get(name, name if name == "__import__" else "")
        case ast.Attribute(value, name) | ast.Call(ast.Name("getattr"), [value, ast.Constant(name), *_]):
            base = _dotted(value, names)
            return base and f"{base}.{name}"
        case ast.Call(function, [ast.Constant(module), *_]) if _dotted(function, names) in _IMPORTERS:
            return module
    return ""


def _replaces_environment(node):
    match node:
        case ast.keyword("env"):
            return True
        case ast.Attribute(_, "env" | "_isolation", ast.Store() | ast.Del()):
            return True
        case ast.Dict(keys):
            return any(isinstance(key, ast.Constant) and key.value == "env" for key in keys)
    return False
