"""The load generators. They inherit the load's core, and any error or missing byte fails the run."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from .process import Failure, find, output
from .rig import BENCHES, TLS_CIPHER, Rig

CONNECTIONS = 64
H2_CONNECTIONS, H2_STREAMS = 8, 8
MAX_HEAD = 600


@dataclass(frozen=True)
class Load:
    requests: int
    seconds: float
    p99_ms: float


def wrk(
    rig: Rig, url: str, seconds: int, body_size: int, headers: Mapping[str, str], script: Sequence[str]
) -> Load:
    """`script` is a file of lua/ followed by its arguments, or empty to repeat `url`."""
    joined = rig.scratch / "wrk.lua"
    joined.write_text("".join((BENCHES / "lua" / name).read_text() for name in [*script[:1], "report.lua"]))
    command = [find("wrk"), "-t1", f"-c{CONNECTIONS}", f"-d{seconds}s", "--timeout", "10s", "-s", str(joined)]
    for name, value in headers.items():
        command += ["-H", f"{name}: {value}"]
    report = json.loads(output([*command, url, "--", *script[1:]], seconds + 60).splitlines()[-1])
    requests = report["requests"]
    if report["errors"] or report["refused"] or not requests:
        raise Failure(
            f"{report['errors']} socket errors and {report['refused']} error statuses in {requests}"
        )
    if not requests * body_size < report["bytes"] <= (requests + CONNECTIONS) * (body_size + MAX_HEAD):
        raise Failure(f"{report['bytes']} bytes do not fit {requests} bodies of {body_size}")
    return Load(requests, report["micros"] / 1e6, report["p99"] / 1e3)


def h2load(rig: Rig, url: str, seconds: int, body_size: int) -> Load:
    log = rig.scratch / "h2load.log"
    log.unlink(missing_ok=True)
    options = [f"-c{H2_CONNECTIONS}", f"-m{H2_STREAMS}", f"-D{seconds}", f"--tls13-ciphers={TLS_CIPHER}"]
    said = output([find("h2load"), *options, f"--log-file={log}", url], seconds + 60)
    counts = re.search(r"(\d+) succeeded, 0 failed, 0 errored, 0 timeout", said)
    data = re.search(r"\((\d+)\) data", said)
    if not (counts and data and "Application protocol: h2" in said and " 0 3xx, 0 4xx, 0 5xx" in said):
        raise Failure(f"h2load saw errors:\n{said}")
    requests = int(counts[1])
    if not 0 < requests * body_size <= int(data[1]) <= (requests + H2_CONNECTIONS * H2_STREAMS) * body_size:
        raise Failure(f"{data[1]} bytes do not fit {requests} bodies of {body_size}")
    micros = sorted(int(line.split()[2]) for line in log.read_text().splitlines())
    return Load(requests, seconds, micros[len(micros) * 99 // 100] / 1e3)
