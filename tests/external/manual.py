"""The manual's pages, and a terminal that runs their commands. docs/testing.md explains the marks.

A test of one page looks like this:

    with Terminal(programs, "purging.md", {"3000": str(scripted_origin.port)}) as terminal:
        terminal.serve('[[site]]\\norigins = ["http://127.0.0.1:3000"]')
        assert "Purged" in terminal.run("selvedge purge --tag")

When the `with` ends, it fails unless it has run each block of that page whose mark names the test's file.
"""

import os
import re
import shlex
import signal
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from harness import PATIENCE, ROOT, Programs, binary, free_port

DOCS = ROOT / "docs"
FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.DOTALL | re.MULTILINE)
MARK = re.compile(r"<!-- (?:run by: (?P<test>\S+)|not run: \S.*) -->")
USUAL_PORTS = ("2368", "3000", "4000", "6081", "8080", "8081", "8082", "8443", "9000")


@dataclass(frozen=True)
class Block:
    """A fenced block, without the indentation that it has in a list."""

    line: int
    language: str
    text: str
    line_before: str

    @property
    def is_marked(self) -> bool:
        return bool(MARK.fullmatch(self.line_before))

    @property
    def run_by(self) -> str | None:
        mark = MARK.fullmatch(self.line_before)
        return mark["test"] if mark else None


def blocks(page: Path) -> list[Block]:
    text, found = page.read_text(), []
    for fence in FENCE.finditer(text):
        before = text[: fence.start()]
        body = re.sub(rf"(?m)^{fence[1]}", "", fence[3])
        line_before = before.rstrip().rpartition("\n")[2].strip()
        found.append(Block(before.count("\n") + 1, fence[2], body, line_before))
    return found


def commands(script: str) -> list[str]:
    """Splits a block into commands, each of which may have several lines."""
    found, pending = [], ""
    for line in script.splitlines(keepends=True):
        pending += line
        parsed = subprocess.run(["bash", "-n"], input=pending, capture_output=True, text=True)
        # A here-document that has not ended gives only a warning.
        if not parsed.stderr and not line.endswith("\\\n"):
            if not re.match(r"\s*(#|$)", pending):
                found.append(pending.rstrip())
            pending = ""
    assert not pending, f"this command does not end: {pending}"
    return found


class Terminal:
    """One bash in the test's folder, into which a reader types the commands of `page`.

    Each command must succeed. One that ends in `# shows: TEXT` must also print that text.
    `selvedge serve` is left running, as in a second terminal, until `stop` or the next `selvedge serve`.

    Only these things differ from the page:
    - Each key of `changes` is replaced by its value, and each other one of USUAL_PORTS by a free port.
    - `sudo` is left out.
    - curl reaches ports 80 and 443 of any host at this edge's 8080 and 8443, and trusts `site.pem`.
    """

    def __init__(self, programs: Programs, page: str, changes: Mapping[str, str] | None = None) -> None:
        self.programs, self.folder, self.page = programs, programs.folder, page
        self.blocks = blocks(DOCS / page)
        self.changes = {port: str(free_port()) for port in USUAL_PORTS} | {"sudo ": ""} | dict(changes or {})
        self.has_run: set[Block] = set()
        self.is_serving = False
        self.typed = 0
        self.private = self.folder / ".terminal"
        self.private.mkdir()
        detours = 'connect-to ":80:127.0.0.1:8080"\nconnect-to ":443:127.0.0.1:8443"\n'
        (self.private / ".curlrc").write_text(f"silent\nshow-error\n{self.local(detours)}")
        settings = {
            "PATH": f"{binary('selvedge').parent}:{os.environ['PATH']}",
            "CURL_HOME": str(self.private),
            "CURL_CA_BUNDLE": str(self.folder / "site.pem"),
            "SELVEDGE_LISTEN": self.local("127.0.0.1:8080"),
            "SELVEDGE_ADMIN": self.local("127.0.0.1:8081"),
        }
        self.keyboard = self.private / "keyboard"
        os.mkfifo(self.keyboard)
        loop = f'while read -r -u 9 typed; do . "$typed"; done 9<>{shlex.quote(str(self.keyboard))}'
        self.shell = programs.start("bash", "-o", "pipefail", "-c", loop, env=settings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        test = "tests/external/" + Path(os.environ["PYTEST_CURRENT_TEST"].partition("::")[0]).name
        left = [block.line for block in self.blocks if block.run_by == test and block not in self.has_run]
        assert failure or not left, f"docs/{self.page}: the blocks at lines {left} were not run"

    def local(self, text: str) -> str:
        """`text` with this test's ports and paths."""
        longest_first = sorted(self.changes, key=len, reverse=True)
        patterns = (rf"\b{old}\b" if old.isdigit() else re.escape(old) for old in longest_first)
        return re.sub("|".join(patterns), lambda old: self.changes[old[0]], text)

    def block(self, language: str, containing: str) -> Block:
        """The first block with this text. Commands that have been run are passed over, while others match."""
        found = [block for block in self.blocks if block.language == language and containing in block.text]
        assert found, f"docs/{self.page} has no {language} block with {containing!r}"
        return next((block for block in found if block not in self.has_run), found[0])

    def example(self, language: str, containing: str = "") -> str:
        return self.block(language, containing).text

    def save(self, name: str, text: str) -> Path:
        path = self.folder / self.local(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.local(text))
        return path

    def run(self, containing: str, timeout: float = PATIENCE) -> str:
        """Runs the `sh` block that has this text, and returns all that it prints."""
        block = self.block("sh", containing)
        self.has_run.add(block)
        return self.type(block.text, timeout)

    def type(self, script: str, timeout: float = PATIENCE) -> str:
        """Runs commands that are not on the page, such as those that set the scene."""
        return "".join(self.enter(command, timeout) for command in commands(self.local(script)))

    def serve(self, settings: str) -> None:
        """Starts an edge with this edge.toml."""
        self.save("edge.toml", settings)
        self.type("selvedge serve")

    def reload(self) -> None:
        """Does what `systemctl reload selvedge` does, and waits until it is done."""
        before = self.edge_log.read_text().count("reloaded")
        os.kill(self.edge_id, signal.SIGHUP)
        self.shell.until("the edge reloads", lambda: self.edge_log.read_text().count("reloaded") > before)

    def stop(self) -> None:
        if self.is_serving:
            self.is_serving = False
            self.enter(f"kill {self.edge_id} 2>/dev/null; wait {self.edge_id} || true", PATIENCE)

    def enter(self, command: str, timeout: float) -> str:
        command, _, promise = command.partition("  # shows: ")
        is_server = re.match(r"(\w+=\S+ )*selvedge serve\b", command)
        if is_server:
            self.stop()
            command = command.partition(" # ")[0].rstrip(" &") + " &"
        self.typed += 1
        script, output, status = (self.private / f"{self.typed}.{kind}" for kind in ("sh", "out", "status"))
        script.write_text(
            f'{{ {command}\n}} >{shlex.quote(str(output))} 2>&1; echo "$? $!" >{shlex.quote(str(status))}\n'
        )
        self.keyboard.write_text(f"{script}\n")
        ended = self.shell.until(f"`{command}` ends", lambda: status.exists() and status.read_text(), timeout)
        code, _, last_job = ended.strip().partition(" ")
        if is_server:
            self.is_serving, self.edge_id, self.edge_log = True, int(last_job), output
            self.shell.until("the edge has started", self.has_started)
        printed = output.read_text(errors="replace")
        assert code == "0", f"docs/{self.page}: `{command}` exited with {code}:\n{printed}"
        assert promise in printed, f"docs/{self.page}: `{command}` does not show {promise!r}:\n{printed}"
        return printed

    def has_started(self) -> bool:
        log = self.edge_log.read_text() if self.edge_log.exists() else ""
        assert Path(f"/proc/{self.edge_id}").exists(), f"the edge has ended:\n{self.edge_log.read_text()}"
        return "admin API on" in log
