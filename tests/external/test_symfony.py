"""Symfony's ESI pages come out of the edge as they come out of Varnish."""

from harness import HERE, Programs, fetch, free_port

VCL = """vcl 4.1;
backend symfony { .host = "127.0.0.1"; .port = "%d"; }
sub vcl_recv {
    set req.http.Surrogate-Capability = "varnish=ESI/1.0";
}
sub vcl_backend_response {
    set beresp.do_esi = beresp.http.Surrogate-Control ~ "ESI/1.0";
}
"""


def test_each_page_is_the_same_as_through_varnish_for_each_visitor(programs: Programs) -> None:
    origin, port = free_port(), free_port()
    symfony = programs.start("php", "-S", f"127.0.0.1:{origin}", HERE / "apps/symfony/index.php")
    symfony.listens(origin)
    (programs.folder / "esi.vcl").write_text(VCL % origin)
    options = ("-F", "-j", "none", "-n", programs.folder / "varnish", "-s", "malloc,64m")
    varnish = programs.start(
        "varnishd", *options, "-a", f"127.0.0.1:{port}", "-f", programs.folder / "esi.vcl"
    )
    varnish.prints("Child starts")
    edge = programs.edge(f'[[site]]\norigins = ["http://127.0.0.1:{origin}"]\nesi = true\n')

    bodies = {}
    for visitor in ("", "Ann", "Bo"):
        headers = {"Host": "site.test", **({"Cookie": f"name={visitor}"} if visitor else {})}
        for page in ("personal", "nested", "absolute", "optional", "many", "plain"):
            ours, theirs = (fetch(f"{url}/{page}", headers) for url in (edge.url, f"http://127.0.0.1:{port}"))
            assert (ours.outcome, ours.body) == ("200 HIT" if visitor else "200 MISS", theirs.body), page
            assert b"<esi:" not in ours.body
            bodies[visitor, page] = ours.body.decode()
    assert "<p>Hello, Bo<p>it&#039;s é &amp; &lt;b&gt;+ / 2" in bodies["Bo", "personal"]
    assert "<aside><p>Hello, Ann<p>side 1</aside>" in bodies["Ann", "nested"]
    assert "<p>far 1" in bodies["", "absolute"]
    explained = edge.command("explain", "http://site.test/many")
    assert sum(line.startswith("Fragment") and line.endswith("HIT") for line in explained.splitlines()) == 8
