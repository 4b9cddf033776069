"""The manual's links resolve, its index is complete, its examples are valid, and its commands work."""

import re
from collections import Counter
from pathlib import Path
from urllib.parse import unquote

import pytest

from harness import ROOT, Programs, binary, run
from manual import DOCS, FENCE, Terminal, blocks
from scripted_origin import Origin

INDEX = DOCS / "README.md"
PAGES = [
    *(ROOT / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")),
    *sorted(DOCS.glob("*.md")),
]
SITE = '[[site]]\norigins = ["http://127.0.0.1:3000"]\n'


def links(text: str) -> list[str]:
    """The targets of a page's relative links."""
    prose = re.sub(r"`[^`\n]*`", "", FENCE.sub("", text))
    return [target for target in re.findall(r"\]\(([^)\s]+)\)", prose) if not re.match(r"\w+:", target)]


def anchors(page: Path) -> set[str]:
    """The names that GitHub gives to a page's headings."""
    found, seen = set(), Counter[str]()
    for heading in re.findall(r"(?m)^#+ (.*)", FENCE.sub("", page.read_text())):
        name = re.sub(r"\]\([^)]*\)|[^\w\- ]", "", heading.lower()).replace(" ", "-")
        found.add(f"{name}-{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return found


def guides() -> list[Path]:
    section = INDEX.read_text().partition("\n## Guides\n")[2].partition("\n## ")[0]
    listed = {DOCS / target.partition("#")[0] for target in links(section)}
    return [page for page in PAGES if page in listed]


def name_of(page: Path) -> str:
    return str(page.relative_to(ROOT))


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_every_link_leads_somewhere(page: Path) -> None:
    def resolves(link: str) -> bool:
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        return target.exists() and (not anchor or anchor in anchors(target))

    assert [link for link in links(page.read_text()) if not resolves(link)] == []


def test_the_index_lists_every_page() -> None:
    listed = {target.partition("#")[0] for target in links(INDEX.read_text())}
    assert {page.name for page in DOCS.glob("*.md")} - listed - {INDEX.name} == set()
    assert DOCS / "getting-started.md" in guides()


@pytest.mark.parametrize("page", guides(), ids=name_of)
def test_every_block_of_commands_says_whether_it_is_run(page: Path) -> None:
    found = blocks(page)
    assert page.read_text().count("```") == 2 * len(found), "a block is not closed as it was opened"
    assert [block.line for block in found if block.language in ("", "bash", "shell", "console")] == [], (
        "these blocks need a language: `sh` for commands, or `text` for output"
    )
    assert [block.line for block in found if block.language == "sh" and not block.is_marked] == [], (
        "these blocks need <!-- run by: tests/external/test_x.py --> or <!-- not run: reason -->"
    )


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_a_test_that_is_said_to_run_a_block_reads_its_page(page: Path) -> None:
    """`Terminal` then checks that each block was run."""
    for test in {block.run_by for block in blocks(page) if block.run_by}:
        assert re.search(rf'["/]{re.escape(page.name)}"', (ROOT / test).read_text()), test


@pytest.fixture(scope="module")
def certificate(tmp_path_factory: pytest.TempPathFactory) -> Path:
    programs = Programs(tmp_path_factory.mktemp("certificate"))
    programs.certificate("example.com", "*.example.com")
    return programs.folder


def with_its_files(example: str, folder: Path, certificate: Path) -> str:
    """Makes the files and folders that an example names, and moves its absolute paths into `folder`."""
    contents = {
        "file": "a-secret-that-is-long-enough-for-any-key",
        "basic_auth": "ada:" + run("openssl", "passwd", "-5", "secret"),
        "redirects": "/old /new\n",
        "cert": (certificate / "site.pem").read_text(),
        "ca": (certificate / "site.pem").read_text(),
        "key": (certificate / "site.key").read_text(),
    }

    def make(setting: re.Match[str]) -> str:
        key, path = setting[1], folder / setting[2].lstrip("/")
        if key in contents:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(contents[key])
        else:
            path.mkdir(parents=True, exist_ok=True)
        return f'{key} = "{path}"'

    return re.sub(rf'\b({"|".join(contents)}|root|state_dir) = "([^"]+)"', make, example)


@pytest.mark.parametrize("page", guides(), ids=name_of)
def test_every_example_with_a_site_is_a_valid_file(page: Path, tmp_path: Path, certificate: Path) -> None:
    for block in blocks(page):
        if block.language == "toml" and re.search(r"(?m)^\[\[site\]\]", block.text):
            file = tmp_path / f"line-{block.line}.toml"
            file.write_text(with_its_files(block.text, tmp_path, certificate))
            variables = dict.fromkeys(
                re.findall(r'env = "(\w+)"', block.text), "a-secret-that-is-long-enough"
            )
            run(binary("selvedge"), "check", file, env=variables)


def terminal_for(programs: Programs, page: str, origin: Origin, **changes: str) -> Terminal:
    return Terminal(programs, page, {"3000": str(origin.port), **changes})


def test_purging(programs: Programs, scripted_origin: Origin) -> None:
    with terminal_for(programs, "purging.md", scripted_origin) as terminal:
        terminal.serve(SITE)
        terminal.run("/purge")
        terminal.reload()
