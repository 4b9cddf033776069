"""The commands of docs/monitoring.md, as its reader runs them."""

import shutil

from harness import ROOT, Programs, fetch, until
from manual import Terminal
from scripted_origin import Origin

SETTINGS = '[[site]]\nname = "shop"\norigins = ["http://127.0.0.1:3000"]\n'


def test_every_command_works(programs: Programs, scripted_origin: Origin) -> None:
    # The shell does not wait for `tail`, which never ends.
    changes = {"3000": str(scripted_origin.port), "--status 5xx": "--status 5xx > tail.txt &"}
    with Terminal(programs, "monitoring.md", changes) as terminal:
        terminal.serve(SETTINGS)
        assert "(shop) is unchecked" in terminal.run("selvedge stats")
        assert terminal.run("/sizing").startswith('{"verdict":"too-early"}\n{"hit_ratio":')

        terminal.run("selvedge tail")
        seen = programs.folder / "tail.txt"

        def shows_an_error() -> bool:
            for path in ("/fine", "/broken"):
                fetch(terminal.local("http://127.0.0.1:8080") + path)
            return seen.exists() and "/broken 500" in seen.read_text()

        until("the tail shows an error", shows_an_error)
        assert "/fine" not in seen.read_text()

        shutil.copytree(ROOT / "deploy/prometheus", programs.folder / "deploy/prometheus")
        terminal.run("promtool")
