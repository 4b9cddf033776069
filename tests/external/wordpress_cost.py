"""A benchmark of what the plugin adds to WordPress's time for a page: tests/external/run wordpress_cost.py -s

It runs only when it is named. It judges no time, only that the plugin leaves the pages the same.
"""

import statistics
import time

import pytest

from harness import Programs, fetch
from wordpress import WordPress

ROUNDS = 300
PATHS = ["/", "/story-9/", "/feed/"]
SWITCH = (
    "<?php add_filter('option_active_plugins', fn($all) => isset($_SERVER['HTTP_X_WITHOUT']) ? [] : $all);"
)


PARAGRAPH = (
    "<!-- wp:paragraph --><p>"
    + "It's a <em>plain</em> sentence of about ten words, no more. " * 4
    + "</p><!-- /wp:paragraph -->"
)
TEXTS = {"one line": "<p>Text.</p>", "800 words": PARAGRAPH * 20}


@pytest.mark.parametrize("length", TEXTS)
@pytest.mark.parametrize(("version", "theme"), [("6.1", "twentytwentyone"), ("6.8", "twentytwentyfive")])
def test_cost(programs: Programs, version: str, theme: str, length: str) -> None:
    site = WordPress(programs, version, theme, opcache_seconds=2)
    site.activate()
    site.php(
        "$wpdb->update($wpdb->posts, ['post_content' => $text], ['post_type' => 'post']);", text=TEXTS[length]
    )
    (site.content / "mu-plugins" / "switch.php").write_text(SWITCH)
    sides = [{"Host": site.host}, {"Host": site.host, "X-Without": "1"}]
    print(f"\n| {version}, {theme}, posts of {length} | Without the plugin | It adds |\n|---|---|---|")
    for path in PATHS:
        tagged, plain = [[fetch(site.origin + path, side) for _ in range(10)][-1] for side in sides]
        assert (tagged.body, "post-" in tagged.headers["surrogate-key"]) == (plain.body, True)
        assert "surrogate-key" not in plain.headers
        times: list[list[float]] = [[], []]
        for turn in range(ROUNDS):
            for side in (turn % 2, 1 - turn % 2):
                start = time.perf_counter()
                fetch(site.origin + path, sides[side])
                times[side].append(time.perf_counter() - start)
        ratio = statistics.median(with_it / without for with_it, without in zip(*times, strict=True))
        print(f"| `{path}` | {statistics.median(times[1]) * 1000:.1f} ms | {ratio - 1:.1%} |")
