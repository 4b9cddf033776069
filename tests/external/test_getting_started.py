"""docs/getting-started.md, typed into one shell from top to bottom. Only the ports are changed."""

import os
import re
import shlex

from harness import ROOT, Programs, free_port


def test_every_command_works_and_shows_what_its_comment_says(programs: Programs) -> None:
    folder = programs.folder
    ports = {usual: str(free_port()) for usual in ("3000", "8080", "8081", "8443")}
    page = re.sub(
        "|".join(ports), lambda usual: ports[usual[0]], (ROOT / "docs/getting-started.md").read_text()
    )
    script, promises = ["set -e"], []
    for prose, language, block in re.findall(r"(.*?)```(\w+)\n(.*?)```", page, re.DOTALL):
        if language != "sh":
            (folder / re.findall(r"Save this as `(\S+)`", prose)[-1]).write_text(block)
            continue
        for line in block.splitlines():
            command, _, promise = line.partition("  # ")
            if command.startswith("cargo install"):
                # Unoptimised, so that it shares most of the tests' build.
                command = f"(cd {shlex.quote(str(ROOT))} && {command} --debug)"
            elif command.endswith("&"):
                port = ports["3000" if "origin.py" in command else "8081"]
                command += (
                    f" until (: <>/dev/tcp/127.0.0.1/{port}) 2>/dev/null; do kill -0 $!; sleep 0.02; done"
                )
            elif promise:
                command += f" >{len(promises)}.out 2>&1"
                promises.append((line, promise))
            script.append(command)
    settings = {
        "CARGO_INSTALL_ROOT": str(folder),
        "PATH": f"{folder / 'bin'}:{os.environ['PATH']}",
        "SELVEDGE_LISTEN": ports["8080"],
        "SELVEDGE_ADMIN": ports["8081"],
    }
    # The shell stays until it is killed with its group, which ends the servers too.
    shell = programs.start("bash", "-c", "\n".join([*script, "echo 'The end'", "wait"]), env=settings)
    shell.until("the last command ends", lambda: "The end" in shell.output(), timeout=1200)
    assert len(promises) > 10
    for number, (line, promise) in enumerate(promises):
        assert promise in (folder / f"{number}.out").read_text(), line
