"""docs/operations.md, typed from top to bottom."""

import json
import os
import signal
from contextlib import suppress
from pathlib import Path

from harness import Programs, free_port
from manual import Terminal


def test_every_task_works(programs: Programs) -> None:
    origin_port = str(free_port())
    with Terminal(programs, "operations.md", {"3000": origin_port}) as terminal:
        for page in ("index.html", "about", "blog/index.html"):
            terminal.save(f"site/{page}", "<p>Helo</p>")
        terminal.save(
            "site/sitemap.xml", "<urlset><url><loc>http://127.0.0.1:8080/about</loc></url></urlset>"
        )
        terminal.type("python3 -m http.server 3000 --bind 127.0.0.1 --directory site >/dev/null 2>&1 &")
        terminal.type("curl --retry 20 --retry-connrefused --retry-delay 1 http://127.0.0.1:3000/")

        terminal.run("selvedge init")
        terminal.type("echo 'default_ttl = \"1h\"' >> edge.toml")
        terminal.run("selvedge reload")
        assert '"needs_restart":[]' in terminal.run("/reload")
        terminal.run("--against")

        assert "3600 s" in terminal.run("selvedge explain /about  #")
        assert "the same without it" in terminal.run("Cookie: popup")
        assert "1 stored" in terminal.run("--sitemap")
        assert "2 stored, 1 already stored" in terminal.run("--file")
        assert "1 checked, 0 stale" in terminal.run("selvedge audit")

        terminal.run("kill -USR2")
        terminal.shell.until("the copies arrive", lambda: "memory took over" in terminal.edge_log.read_text())
        successor = json.loads(terminal.type("selvedge stats --json"))["pid"]
        try:
            assert successor != terminal.edge_id
            assert "HIT" in terminal.type("curl -i http://127.0.0.1:8080/about")
            terminal.run("kill -TERM")
            terminal.shell.until("the edge stops", lambda: not Path(f"/proc/{successor}/exe").exists())
        finally:
            with suppress(ProcessLookupError):
                os.kill(successor, signal.SIGKILL)
