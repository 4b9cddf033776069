"""Imports point down the list in docs/architecture.md, and no file depends on itself through others."""

import graphlib
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import ROOT

SOURCE = ROOT / "src"
Module = tuple[str, ...]


def modules() -> dict[Module, str]:
    """Each file's code by its module path, without comments and strings."""
    found = {}
    for file in SOURCE.rglob("*.rs"):
        parts = file.relative_to(SOURCE).with_suffix("").parts
        if parts[0] not in ("main", "fuzzing"):
            code = re.sub(
                r'r#".*?"#|\'\\?"\'|"(?:\\.|[^"\\])*"|//[^\n]*', "", file.read_text(), flags=re.DOTALL
            )
            # In an inline test module, `super` is the file itself.
            code, *tests = re.split(r"\bmod tests \{", code)
            name = parts[:-1] if parts[-1] in ("mod", "lib") else parts
            found[name] = code + "".join(tests).replace("super::", "self::")
    return found


def paths(code: str) -> Iterator[list[str]]:
    """Every path that the code names, with the braces of a `use` multiplied out."""
    innermost = re.compile(r"((?:\w+::)+)\{([^{}]*)\}")

    def spread(group: re.Match[str]) -> str:
        return ", ".join(group[1] + item.strip() for item in group[2].split(",") if item.strip())

    while innermost.search(code):
        code = innermost.sub(spread, code)
    return (path.split("::") for path in re.findall(r"\w+(?:::\w+)+", code))


def imports(code_of: dict[Module, str]) -> dict[Module, set[Module]]:
    """The files that each file takes something from. A name that is only re-exported is followed."""
    re_export = re.compile(r"pub(?:\(\w+\))? use [^;]*;")
    exported = {
        (*module, path[-1]): (module, path)
        for module, code in code_of.items()
        for path in paths(" ".join(re_export.findall(code)))
    }

    def defined_in(module: Module, path: list[str]) -> Module:
        for name in path:
            if name in ("crate", "self", "super"):
                module = {"crate": (), "self": module, "super": module[:-1]}[name]
            elif (*module, name) in code_of:
                module = (*module, name)
            else:
                return defined_in(*exported[(*module, name)]) if (*module, name) in exported else module
        return module

    graph = {}
    for module, code in code_of.items():
        body = re_export.sub("", code)
        own = [
            [name]
            for (*holder, name) in exported
            if tuple(holder) == module and re.search(rf"\b{name}\b", body)
        ]
        graph[module] = {defined_in(module, path) for path in [*paths(body), *own]} - {module}
    return graph


def rows() -> list[tuple[list[str], list[str]]]:
    """For each row of the manual's table, its folders and their subfolders."""
    text = (ROOT / "docs" / "architecture.md").read_text()
    table = text.partition("| In `src/` |")[2].partition("\n\n")[0]

    def names(cell: str) -> list[str]:
        return [Path(name).stem for name in re.findall(r"`([^`]+)`", cell)]

    return [(names(line.split("|")[1]), names(line.split("|")[2])) for line in table.splitlines()[2:]]


def layers() -> list[str]:
    return [folder for folders, _ in rows() for folder in folders]


def test_imports_point_down_the_list() -> None:
    order, graph = layers(), imports(modules())
    assert {module[0] for module in graph if module} == set(order) - {"lib"}
    upward = [
        f"{'/'.join(module)} imports {'/'.join(target)}"
        for module, targets in graph.items()
        for target in targets
        if order.index((*target, "lib")[0]) < order.index((*module, "lib")[0])
    ]
    assert upward == []


def test_imports_point_down_each_list_of_subfolders() -> None:
    order = [(folder, name) for folders, names in rows() for folder in folders for name in names]
    assert {path.parent.parts[-2:] for path in SOURCE.glob("*/*/mod.rs")} <= set(order)
    upward = [
        f"{'/'.join(module)} imports {'/'.join(target)}"
        for module, targets in imports(modules()).items()
        for target in targets
        if module[:2] in order and target[:2] in order and order.index(target[:2]) < order.index(module[:2])
    ]
    assert upward == []


def test_no_files_form_a_cycle() -> None:
    graph = imports(modules())
    assert ("purge", "ledger") in graph[("store", "object")], "re-exports are followed"
    graphlib.TopologicalSorter(graph).prepare()


def test_a_cycle_through_a_re_export_is_seen() -> None:
    files = {("a",): "pub use self::b::B;", ("a", "b"): "use super::{c::{C}};", ("a", "c"): "use super::B;"}
    with pytest.raises(graphlib.CycleError):
        graphlib.TopologicalSorter(imports(files)).prepare()
