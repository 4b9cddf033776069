"""The README's walk-through, read from the README and run by a shell with the real curl."""

import re

from harness import ROOT, Edge, run


def test_the_curl_lines_show_what_their_comments_promise(newsroom: Edge) -> None:
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    walk_through = next(block for block in blocks if block.startswith("curl "))
    ours = {"http://127.0.0.1:8080": newsroom.url, "http://127.0.0.1:8081": newsroom.admin}
    shown = []
    for line in walk_through.splitlines():
        command, _, comment = line.partition(" # ")
        promise = re.match(r"\d{3}( [A-Z]+\b)?", comment)
        assert promise, f"no status is promised in: {line}"
        (address,) = re.findall(r"https?://[^/\s']+", command)
        report = r"--silent --show-error --write-out '\n%{http_code} %header{x-cache}'"
        output = run("sh", "-c", f"{command.replace(address, ours[address])} {report}")
        shown.append(output.splitlines()[-1].strip())
        assert shown[-1] == promise[0], f"{line}\n{output}"
    assert {"200 MISS", "200 HIT", "304 HIT"} <= set(shown)
