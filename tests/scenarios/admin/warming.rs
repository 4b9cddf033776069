//! Warming from sitemaps and lists.

use std::io::Write;

use serde_json::json;

use crate::support::*;

fn site(request: &Message) -> Script {
    let xml = |root: &str, item: &str, urls: &[&str]| {
        let items: String = urls.iter().map(|url| format!("<{item}><loc>\r\n {url} </loc><image:image><image:loc>/x.png</image:loc></image:image></{item}>")).collect();
        format!(
            "\u{feff}<?xml version=\"1.0\"?>\r\n<{root} xmlns=\"urn:s\" xmlns:image=\"urn:i\">{items}</{root}>"
        )
    };
    match request.target() {
        "/sitemap.xml" => status(301).with("location: index.xml"),
        "/index.xml" => ok(xml(
            "sitemapindex",
            "sitemap",
            &["http://site.test/pages.xml.gz", "http://site.test/index.xml", "http://other.test/s.xml"],
        )),
        "/pages.xml.gz" => {
            let mut gzip = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
            let urls = [
                "http://site.test/a?b=1&amp;c=2",
                "<![CDATA[http://site.test/café]]>",
                "http://site.test/private",
                "http://other.test/",
            ];
            gzip.write_all(xml("urlset", "url", &urls).as_bytes()).unwrap();
            ok(gzip.finish().unwrap())
        }
        "/private" => ok("").with("cache-control: private"),
        _ => cached("<html>page"),
    }
}

#[test]
fn a_sitemap_is_followed_through_redirects_indexes_and_gzip_on_configured_sites_only() {
    let rig = Rig::with("hosts = 'site.test'", site);
    let warm = |order: serde_json::Value| rig.admin("POST /warm").body(order.to_string()).send();
    let done = warm(json!({ "sitemap": "http://site.test/sitemap.xml", "rate": 1000 })).json();
    assert_eq!(
        ["total", "stored", "not_stored", "failed"].map(|name| done[name].as_u64().unwrap()),
        [5, 2, 1, 2],
        "{done}"
    );
    assert_eq!(
        done["problems"][0],
        json!({ "url": "http://other.test/s.xml", "cause": "no site serves the host other.test; check its spelling, or add it to a site's `hosts` and reload" })
    );
    assert_eq!(["/a?b=1&c=2", "/caf%C3%A9"].map(|path| rig.get(path).cache()), ["HIT"; 2]);
    for (order, cause) in [
        (json!({ "sitemap": "http://other.test/s.xml" }), "no site serves"),
        (json!({ "sitemap": "/page" }), "no <urlset>"),
        (json!({ "urls": ["/a"], "rate": 0 }), "`rate`"),
        (json!({}), "give a `sitemap`"),
    ] {
        let reply = warm(order);
        assert!(reply.status == 400 && reply.text().contains(cause), "{}", reply.text());
    }
}

#[test]
fn the_command_reads_a_list_as_people_save_it() {
    let origin = Origin::new(site);
    let edge = Binary::configured("", "", &origin);
    let list = edge.path("urls.txt");
    std::fs::write(&list, "\u{feff}# pages\r\n\r\n /a \r\nHTTP://Site.Test/b\r\n/a\r\n").unwrap();
    let warm = || edge.command(&["warm", "--file", list.to_str().unwrap(), "--rate", "500"]);
    assert_eq!(warm(), (0, "2 URLs: 2 stored, 0 already stored, 0 not storable, 0 failed\n".into()));
    assert_eq!(
        [edge.get_with("/a", &format!("host: {}", edge.address())).cache(), edge.get("/b").cache()],
        ["HIT"; 2]
    );
    std::fs::write(&list, "/a\nnot a url\n").unwrap();
    let (code, output) = warm();
    assert!(code == 1 && output.contains("1 already stored") && output.contains("not a url: "), "{output}");
}

#[test]
fn warming_is_paced_yields_to_visitors_and_stops_when_its_caller_leaves() {
    let (rig, gate) = (Rig::with("hosts = 'site.test'\nmax_fetches = 1", |_| ok("")), Gate::new());
    rig.origin.answer(cached("").after(&gate));
    let first = rig.request("/first").spawn();
    gate.expect(1);
    let order = json!({ "urls": ["/warm", "/never"], "rate": 0.001 }).to_string();
    let mut warming = rig.admin("POST /warm").with("accept: application/x-ndjson").body(order).open();
    let second = rig.request("/second").spawn();
    rig.until_stat("/sites/0/queued", 1);
    gate.open();
    drop([first, second].map(|visitor| visitor.join().unwrap()));
    while !warming.text().contains("\"done\":1") {
        warming.read_at_least(warming.body.len() + 1);
    }
    drop(warming);
    assert_eq!(
        rig.origin.seen().iter().map(Message::target).collect::<Vec<_>>(),
        ["/first", "/second", "/warm"]
    );
}

#[test]
fn browsers_share_what_varies_on_accept_with_each_other_and_with_warming() {
    let rig = Rig::new(|request| {
        let formats =
            ["image/avif", "image/webp"].into_iter().find(|format| request.header("accept").contains(format));
        let kind = if request.target() == "/image" { formats.unwrap_or("image/png") } else { "text/html" };
        cached(kind).with(&format!("vary: accept\ncontent-type: {kind}"))
    });
    rig.admin("POST /warm").body(r#"{"urls": ["http://site.test/", "http://site.test/image"]}"#).send();
    for (target, accept, expected) in [
        ("/", "text/html,application/xhtml+xml,application/xml;q=0.9,*/*;q=0.8", "HIT text/html"),
        ("/", "text/vnd.turbo-stream.html, text/html, */*", "MISS text/html"),
        ("/", "application/json", "MISS text/html"),
        ("/image", "image/avif,image/webp,image/apng,image/svg+xml,image/*,*/*;q=0.8", "HIT image/avif"),
        (
            "/image",
            "image/webp,image/avif,image/jxl,image/heic,video/*;q=0.8,image/png,image/*;q=0.8,*/*;q=0.5",
            "HIT image/avif",
        ),
        ("/image", "image/webp,*/*", "MISS image/webp"),
        (
            "/image",
            "image/webp,image/png,image/svg+xml,image/*;q=0.8,video/*;q=0.8,*/*;q=0.5",
            "HIT image/webp",
        ),
        ("/image", "image/png,image/svg+xml,image/*;q=0.8,*/*;q=0.5", "MISS image/png"),
    ] {
        assert_eq!(rig.get_with(target, &format!("accept: {accept}")).summary(), expected, "{accept}");
    }
}

#[test]
fn a_feed_serves_as_a_sitemap() {
    for feed in [
        "<?xml version='1.0'?><rss xmlns:atom='a'><channel><link>/no</link><atom:link href='/no' rel='self'/>
            <item><title>urlset</title><link><![CDATA[http://site.test/a]]></link></item><item><link> /b </link></item></channel></rss>",
        "<feed xmlns='http://www.w3.org/2005/Atom'><link href='/no'/><entry><link rel='edit' href='/no'/>
            <content type='xhtml'><p>a <b>b</b></p></content><link href='/a'/></entry><entry><link rel='alternate' href='/b'/></entry></feed>",
        "<rdf:RDF xmlns:rdf='r'><channel><link>/no</link></channel><item><link>/a</link></item><item><link>/b</link></item></rdf:RDF>",
    ] {
        let rig = Rig::with("hosts = 'site.test'", move |request| if request.target() == "/feed" { ok(feed) } else { cached("page") });
        let done = rig.admin("POST /warm").body(r#"{"sitemap": "/feed", "rate": 1000}"#).send().json();
        assert_eq!(done["total"], 2, "{done}");
        assert_eq!(["/a", "/b"].map(|path| rig.get(path).cache()), ["HIT"; 2]);
    }
}
