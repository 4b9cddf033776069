"""The readers, and the editor who purges under them."""

import asyncio
import random
from contextlib import closing

from ..process import Failure
from .judge import Visit, objection
from .site import ARTICLES, SECTIONS, Site, article, size
from .wire import TIMEOUT_SECONDS, Connection


def popular_article() -> int:
    """Log-uniform, which is close to Zipf with exponent 1."""
    return int(ARTICLES ** random.random()) - 1


def plan_visit(site: Site, user: int, seen: dict[int, str]) -> Visit:
    number, span = popular_article(), None
    target = article(number) + (f"?crawl={random.getrandbits(48)}" if random.random() < 0.03 else "")
    headers = {"accept-language": random.choice(("en", "de", "fr"))}
    if user % 3 == 0:
        headers["cookie"] = f"user={user}"
    if number in seen and random.random() < 0.2:
        headers["if-none-match"] = seen[number]
    if size(number) and random.random() < 0.1:
        first = random.randrange(size(number))
        span = (first, random.randrange(first, size(number)))
        headers["range"] = f"bytes={span[0]}-{span[1]}"
    return Visit(number, target, headers, span, site.purged_below[number])


async def read(site: Site, port: int, user: int) -> None:
    seen: dict[int, str] = {}
    with closing(Connection(port)) as connection:
        while True:
            await asyncio.sleep(random.expovariate(100))
            visit, pause, leave = plan_visit(site, user, seen), 0.05 * (user % 8 == 7), random.random() < 0.02
            try:
                answer = await connection.request(f"GET {visit.target}", visit.headers, pause, leave)
            except TimeoutError:
                site.wrong.append(f"{visit.target}: not finished within {TIMEOUT_SECONDS} s")
                connection.close()
                continue
            if reason := objection(visit, answer):
                site.wrong.append(
                    f"{visit.target} {visit.headers}: {reason} ({answer.headers.get('cache-status')})"
                )
            if "etag" in answer.headers:
                seen[visit.number] = answer.headers["etag"]

            site.counts["Requests"] += 1
            site.counts[f"Status {answer.status}" if answer.status else "Closed before a head"] += 1
            if "x-cache" in answer.headers:
                site.counts[f"X-Cache: {answer.headers['x-cache']}"] += 1
            if "private" in answer.headers.get("cache-control", ""):
                site.counts["Private pages"] += 1
            if answer.status and not answer.complete:
                site.counts["Bodies left by the reader" if leave else "Bodies visibly cut short"] += 1


async def edit(site: Site, admin_port: int) -> None:
    with closing(Connection(admin_port)) as connection:
        while True:
            await asyncio.sleep(random.expovariate(20))
            number, soft = popular_article(), random.random() < 0.3
            section = number % SECTIONS
            whole_section = range(section, ARTICLES, SECTIONS)
            selectors = [
                (f"tag=article-{number}", range(number, number + 1)),
                (f"url={article(number)}", range(number, number + 1)),
                (f"tag=section-{section}", whole_section),
                (f"prefix=/section-{section}/", whole_section),
                ("all=true", range(ARTICLES)),
            ]
            query, covered = random.choices(selectors, weights=(600, 300, 50, 50, 1))[0]
            for each in covered:
                site.versions[each] += 1
            line = f"POST /purge?{query}{'&soft=true' * soft}"
            answer = await connection.request(line, {"content-length": "0"})
            if answer.status != 200:
                raise Failure(f"{line} was answered with {answer.status}: {bytes(answer.body)!r}")
            if not soft:
                for each in covered:
                    site.purged_below[each] = site.versions[each]
            site.counts["Purges, soft" if soft else "Purges, hard"] += 1
