//! Pages that are assembled from fragments.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::json;

use super::guarding::{htpasswd, login};
use crate::inspect::finding::{explain, gzipped, typed};
use crate::store::disk::disk_settings;
use crate::support::*;

const ESI: &str = "hosts = ['site.test', 'www.site.test']\nesi = true";

fn template(body: impl AsRef<[u8]>) -> Script {
    typed("text/html", body).with("surrogate-control: content=\"ESI/1.0\"\netag: \"1\"")
}

fn include(source: &str) -> String {
    format!("<esi:include src='{source}'/>")
}

/// `/page?MARKUP` is a template that has the markup, in which `[a]` includes `/a`.
fn marked_up(request: &Message) -> Option<Script> {
    let markup = request.target().strip_prefix("/page?")?;
    Some(template(markup.replace('[', "<esi:include src='/").replace(']', "'/>")))
}

#[test]
fn each_fragment_has_its_own_lifetime_and_tags_and_a_private_one_is_fetched_for_each_visitor() {
    let version = AtomicUsize::new(0);
    let origin = Origin::new(move |request| match request.target() {
        "/news" => cached(format!("news {}", version.fetch_add(1, SeqCst))).with("surrogate-key: news"),
        "/hello" => ok(request.header("cookie")).with("cache-control: no-store\nset-cookie: kept=1"),
        _ => {
            assert!(request.header("surrogate-capability").contains("ESI/1.0"));
            template(format!("<{}|{}>", include("/hello"), include("news")))
        }
    });
    let folder = tempfile::tempdir().unwrap();
    let settings = format!("{ESI}\n[[site.rule]]\npath = ['/', '/news']\nstrip_cookies = ['*']");
    let rig = Rig::configured(&disk_settings(folder.path(), "64MiB"), &settings, origin);
    let visit = |rig: &Rig, name: &str| rig.request("/").with(&format!("cookie: {name}")).send();
    assert_eq!(visit(&rig, "ann=1").summary(), "MISS <ann=1|news 0>");
    let reply = visit(&rig, "bo=1");
    assert_eq!(reply.summary(), "HIT <bo=1|news 0>");
    assert_eq!(reply.header("cache-control"), "private, no-cache, no-store");
    assert!(["etag", "surrogate-control"].iter().all(|name| !reply.has(name)));
    assert_eq!(reply.header("set-cookie"), "kept=1");
    rig.purge(json!({ "tags": "news" }));
    assert_eq!(visit(&rig, "bo=1").summary(), "HIT <bo=1|news 1>");
    let rig = rig.restart();
    assert_eq!(visit(&rig, "cy=1").summary(), "HIT <cy=1|news 1>");
    let fragments = &explain(&rig, "http://site.test/")["fragments"];
    assert_eq!(fragments[1], json!({ "url": "http://site.test/news", "cache": "HIT", "reason": null }));
    assert_eq!(fragments[0]["cache"], "MISS");
}

#[test]
fn fragments_are_fetched_together_and_sent_in_order_and_a_purge_meanwhile_holds_for_the_next_page() {
    let (gate, version) = (Gate::new(), AtomicUsize::new(0));
    let held = gate.clone();
    let rig = Rig::with(ESI, move |request| match request.target() {
        "/a" if version.fetch_add(1, SeqCst) == 0 => cached("old").chunked().pause(&held).then("!"),
        "/a" => cached("new"),
        target => marked_up(request).unwrap_or(cached(&target[1..])),
    });
    let first = rig.request("/page?1[a]2[b]3[c]4").open();
    until("each fragment is asked for", || rig.origin.count() == 4);
    rig.purge(json!({ "urls": "/a" }));
    assert_eq!(rig.get("/page?1[a]2[b]3[c]4").text(), "1new2b3c4");
    gate.open();
    assert_eq!(first.finish().unwrap().text(), "1old!2b3c4");
    let last = rig.get("/page?1[a]2[b]3[c]4");
    assert_eq!([last.text(), last.header("cache-control")], ["1new2b3c4", "private, no-cache"]);
}

/// A failure gets an error page if it is known before the head is sent, and otherwise cuts the page.
fn fails(request: Request) -> bool {
    match request.open().finish() {
        Ok(reply) => (reply.status, reply.detail()) == (502, "fragment-failed".into()),
        Err(_) => true,
    }
}

#[test]
fn a_failed_fragment_gives_way_to_its_alternative_or_to_nothing_or_fails_the_page() {
    let rig = Rig::with(ESI, |request| match request.target() {
        "/alt" => template("a<esi:include src='/broken' alt='/good'/>b"),
        "/optional" => template("a<esi:include src='/moved' alt='/page?[broken]' onerror='continue'/>b"),
        "/good" => {
            typed("text/html", gzipped(b"<esi:include src='/broken'/>")).with("content-encoding: gzip")
        }
        "/empty" => status(204),
        "/broken" => status(500).then("trace"),
        "/moved" => status(302).with("location: /good"),
        _ => marked_up(request).unwrap(),
    });
    // A fragment that does not ask is not read for markup.
    assert_eq!(rig.get("/alt").text(), "a<esi:include src='/broken'/>b");
    assert_eq!([rig.get("/optional").text(), rig.get("/page?a[empty]b").text()], ["ab"; 2]);
    assert!(["/page?a[broken]", "/page?a[moved]"].iter().all(|path| fails(rig.request(path))));
}

#[test]
fn an_include_stays_on_its_site_and_passes_its_guards() {
    let settings = format!(
        "{ESI}\n[[site.rule]]\npath = '/secret'\nallow = ['10.0.0.0/8']\n[[site]]\nhosts = ['other.test']\norigins = ['ORIGIN']"
    );
    let sources = [
        "http://other.test/a",
        "//elsewhere.test/a",
        "file:///a",
        "/.selvedge/health",
        "/a/../.selvedge/health",
        "/secret",
        "/a/%2e%2e/secret",
        "https://WWW.site.test:8443/a?b=%7e&c#d",
    ];
    let origin = Origin::new(move |request| match request.target() {
        "/" => template(
            sources.map(|source| format!("<esi:include src='{source}' onerror='continue'/>")).concat(),
        ),
        target => {
            cached(format!("{} {}{target}", request.header("x-forwarded-proto"), request.header("host")))
        }
    });
    let edge = Binary::configured("", &settings, &origin);
    assert_eq!((edge.get("/").text(), origin.count()), ("http www.site.test/a?b=%7e&c".into(), 2));
}

#[test]
fn depth_count_and_bytes_are_limited() {
    let rig = Rig::with(ESI, |request| match request.target().split('/').collect::<Vec<_>>()[1..] {
        ["deep", "0"] => cached("x"),
        ["deep", depth] => template(include(&(depth.parse::<u8>().unwrap() - 1).to_string())),
        ["many", count] => template(include("/deep/0").repeat(count.parse().unwrap())),
        ["heavy", count] => template(include("/large").repeat(count.parse().unwrap())),
        ["large"] => cached("x".repeat(1 << 20)),
        ["huge"] => template("x".repeat(9 << 20)),
        _ => template(include("/itself").repeat(100)),
    });
    let lengths = ["/deep/5", "/many/256", "/heavy/8"].map(|path| rig.get(path).body.len());
    assert_eq!(lengths, [1, 256, 8 << 20]);
    for path in ["/deep/6", "/many/257", "/heavy/9", "/huge", "/itself"] {
        assert!(fails(rig.request(path)), "{path}");
    }
}

#[test]
fn a_page_is_whole_whatever_the_range_condition_method_or_coding_and_fragments_get_none_of_them() {
    let text = "x".repeat(300);
    let markup = format!("{text}{}", include("/part"));
    let rig = Rig::with(&format!("{ESI}\n[[site.rule]]\npath = '/passed'\nbypass = true"), move |request| {
        match request.target() {
            "/part" => {
                assert!(["range", "if-none-match", "content-type"].iter().all(|name| !request.has(name)));
                ok(request.method()).with("cache-control: private")
            }
            "/gzip" => template(gzipped(markup.as_bytes())).with("content-encoding: gzip"),
            "/passed" if request.has("range") => status(206)
                .with("surrogate-control: content=\"ESI/1.0\"\ncontent-range: bytes 0-1/330")
                .then("xx"),
            _ => template(&markup),
        }
    });
    for line in ["/", "/", "/passed", "POST /form"] {
        for header in ["range: bytes=0-1", "if-none-match: \"1\"", "content-type: text/plain"] {
            let reply = rig.request(line).with(header).send();
            assert_eq!((reply.status, reply.text()), (200, format!("{text}GET")), "{line} {header}");
        }
    }
    let head = rig.request("HEAD /").send();
    assert!(head.status == 200 && !head.has("content-length") && !head.has("etag"));
    let reply = rig.request("/gzip").with("accept-encoding: gzip").send();
    let plain = std::io::read_to_string(flate2::read::GzDecoder::new(&reply.body[..])).unwrap();
    assert_eq!(plain, format!("{text}GET"));
}

#[test]
fn always_reads_any_text_and_leaves_a_response_without_markup_as_it_is() {
    let settings = "esi = 'always'\n[[site.rule]]\npath = '/off'\nesi = false";
    let rig = Rig::with(settings, |request| match request.target() {
        "/plain" => typed("text/html", "plain").with("etag: \"1\""),
        "/large" => typed("text/csv", "x".repeat(9 << 20)).chunked(),
        "/ranges" if request.has("range") => {
            status(206).with("content-type: multipart/byteranges; boundary=x").then(include("/plain"))
        }
        "/json" => typed("application/json", include("/plain")),
        _ => typed("text/html", include("/plain")),
    });
    for _ in 0..3 {
        let texts = ["/", "/json", "/off"].map(|path| rig.get(path).text());
        assert_eq!(texts, ["plain".into(), include("/plain"), include("/plain")]);
        assert_eq!(rig.request("/plain").with("if-none-match: \"1\"").send().status, 304);
        assert_eq!(
            rig.request("/ranges").with("range: bytes=0-30,31-32\ncache-control: no-store").send().text(),
            "plain"
        );
        assert_eq!(rig.get("/large").body.len(), 9 << 20);
    }
}

/// Logs in the connection, as NTLM and Negotiate do. The scripted origin has a thread for each connection.
fn logged_in_user(request: &Message) -> String {
    thread_local!(static USER: std::cell::RefCell<String> = "nobody".to_owned().into());
    if let Some(name) = request.header("authorization").strip_prefix("Negotiate ") {
        USER.set(name.into());
    }
    USER.with_borrow(String::clone)
}

#[test]
fn the_fragments_of_a_visitor_who_has_logged_in_a_connection_use_that_connection_and_nobody_else_does() {
    let origin = Origin::new(|request| {
        let user = logged_in_user(request);
        marked_up(request).unwrap_or(ok(format!("{user};")).with("cache-control: private"))
    });
    let rig = Rig::configured("server.threads = 1", ESI, origin);
    let first = rig.get_with("/page?[a][b][c]", "authorization: Negotiate ann");
    assert_eq!(first.text(), "ann;ann;ann;");
    for _ in 0..10 {
        assert_eq!(rig.get("/account").text(), "nobody;");
    }
    // Her later requests carry no credentials.
    let mut connection = first.connection.unwrap();
    connection.write(rig.request("/page?[a][b][c]").bytes());
    assert_eq!(connection.whole_reply().text(), "ann;ann;ann;");
}

#[test]
fn a_pages_password_opens_its_guarded_fragments_and_reaches_the_origin_with_none() {
    let passwords = htpasswd(&["ann"], 4);
    let site = format!("{ESI}\n[[site.rule]]\npath = '/staff/*'\nbasic_auth = {:?}", passwords.path());
    let rig = Rig::with(&site, |request| match request.target() {
        "/staff/page" => template(include("/nav")),
        "/nav" => template(format!("nav {}", include("/staff/menu"))),
        _ => cached("menu"),
    });
    for _ in 0..2 {
        assert_eq!(rig.get_with("/staff/page", &login("ann:secret")).text(), "nav menu");
    }
    assert!(rig.origin.seen().iter().all(|request| !request.has("authorization")));
    assert_eq!(rig.origin.count(), 3, "each part is fetched once");
    assert!(fails(rig.request("/nav")), "without the password, the guarded fragment is not shown");
}

fn private(body: &str) -> Script {
    ok(body).with("cache-control: private")
}

#[test]
fn a_login_outlasts_a_fragment_that_fails_and_a_range_of_its_template() {
    let rig = Rig::with(ESI, |request| {
        let user = logged_in_user(request);
        match request.target() {
            "/" if request.has("range") => status(206)
                .with("surrogate-control: content=\"ESI/1.0\"\ncontent-range: bytes 0-1/99")
                .then("<e"),
            "/" => template(format!("<esi:include src='/gone' onerror='continue'/>{}", include("/name"))),
            "/gone" => status(404).then("x".repeat(200_000)),
            _ => private(&user),
        }
    });
    let mut connection = rig.get_with("/name", "authorization: Negotiate ann").connection.unwrap();
    connection.write(rig.request("/").with("range: bytes=0-1").bytes());
    assert_eq!((connection.whole_reply().text(), rig.origin.connections()), ("ann".into(), 1));
}

#[test]
fn a_page_counts_once_against_the_rate_limit_and_is_refused_as_a_whole() {
    let site = format!("{ESI}\nrate_limit = 0.001\nrate_burst = 2");
    let rig = Rig::with(&site, |request| match request.target() {
        "/" => template("<esi:include src='/own' onerror='continue'/>".repeat(8)),
        _ => private("x"),
    });
    assert_eq!([rig.get("/").summary(), rig.get("/").summary()], ["MISS xxxxxxxx", "HIT xxxxxxxx"]);
    let refused = rig.get("/");
    assert_eq!((refused.status, refused.detail()), (429, "rate-limited".into()));
}

#[test]
fn under_maintenance_a_page_that_needs_the_origin_gets_the_sites_own_503() {
    let folder = tempfile::tempdir().unwrap();
    let origin = Origin::new(|request| match request.target() {
        "/optional" => template("a<esi:include src='/own' onerror='continue'/>b"),
        _ => marked_up(request).unwrap_or(private("x")),
    });
    let site = format!("{ESI}\nerror_pages = {{ 503 = 'back soon' }}");
    let rig = Rig::configured(&disk_settings(folder.path(), "64MiB"), &site, origin);
    let pages = ["/page?a[own]", "/page?a[optional][page?b%5Bown%5D][own]", "/optional"];
    assert!(pages.iter().all(|page| rig.get(page).status == 200));
    let rig = rig.restart_after(|text| text.push_str("\nmaintenance = true"));
    for page in &pages[..2] {
        let reply = rig.get(page);
        assert_eq!(
            (reply.status, reply.text(), reply.detail()),
            (503, "back soon".into(), "maintenance".into())
        );
    }
    assert_eq!(rig.get("/optional").text(), "ab");
}

#[test]
fn a_fragments_cookie_reaches_its_visitor_however_late_or_deep_the_fragment_is() {
    let gate = Gate::new();
    let held = gate.clone();
    let rig = Rig::with(ESI, move |request| match request.target() {
        "/" => {
            template(include("/form") + &include("/cart")).with("set-cookie: page=1\ncache-control: private")
        }
        "/form" => template(include("/token")),
        "/token" => private("token").with("set-cookie: csrf=1; Path=/").after(&held),
        "/cart" => private(" cart").with("set-cookie: cart=1"),
        _ => cached("other"),
    });
    let page = rig.request("/").spawn();
    gate.expect(1);
    // Time passes for the edge, which must not have sent the head meanwhile.
    for _ in 0..100 {
        rig.get("/other");
    }
    gate.open();
    let page = page.join().unwrap();
    assert_eq!([page.text(), page.header("set-cookie")], ["token cart", "page=1, cart=1, csrf=1; Path=/"]);
    assert!(!rig.get("/other").has("set-cookie"));
}

#[test]
fn what_a_condition_encloses_is_never_shown_and_a_try_shows_one_branch() {
    let choose = "a<esi:choose><esi:when test=\"$(HTTP_COOKIE{paid})\">paid</esi:when><esi:otherwise>teaser</esi:otherwise></esi:choose>b";
    let attempt = |source| {
        let attempt = format!("<esi:attempt>got {}</esi:attempt>", include(source));
        template(format!(
            "<esi:try>{attempt}<esi:except>sorry {}</esi:except></esi:try>",
            include("/d&#x27;arcy")
        ))
    };
    let rig = Rig::with(ESI, move |request| match request.target() {
        "/choose" => template(choose),
        "/targeted" => typed("text/html", choose).with("surrogate-control: content=\"ESI/1.0\";other"),
        "/works" => attempt("/part"),
        "/fails" => attempt("/broken"),
        "/broken" => status(500),
        target => cached(target),
    });
    for _ in 0..2 {
        let pages = ["/choose", "/targeted", "/works", "/fails"].map(|path| rig.get(path).text());
        assert_eq!(pages, ["ab", "ab", "got /part", "sorry /d'arcy"]);
    }
}

#[test]
fn no_method_gets_a_range_of_a_template() {
    for site in [ESI.to_owned(), format!("{ESI}\ncache_post = true")] {
        let rig = Rig::with(&site, |request| match request.has("range") {
            true => status(206)
                .then("paid")
                .with("content-range: bytes 13-16/30\nsurrogate-control: content=\"ESI/1.0\""),
            false => template("a<esi:choose>paid</esi:choose>"),
        });
        for line in ["POST /", "QUERY /"] {
            assert_eq!(rig.request(line).with("range: bytes=13-16").body("x").send().text(), "a", "{line}");
        }
    }
}

#[test]
fn a_template_that_is_too_large_to_store_is_not_kept_in_slices() {
    let text = "x".repeat(3 << 20);
    let script = template(format!("{text}<esi:choose>paid</esi:choose>")).with("accept-ranges: bytes");
    let folder = tempfile::tempdir().unwrap();
    let top = format!("cache.max_object = '2MiB'\n{}", disk_settings(folder.path(), "64MiB"));
    let rig = Rig::configured(&top, ESI, Origin::new(move |_| script.clone()));
    assert!([rig.get("/"), rig.get("/")].iter().all(|reply| reply.text() == text));
}

#[test]
fn a_fragment_does_not_replace_a_cookie_that_its_page_sets() {
    let rig = Rig::with(ESI, |request| match request.target() {
        "/login" => template(include("/cart")).with("set-cookie: sid=ann"),
        _ => private("empty").with("set-cookie: sid=guest\nset-cookie: cart=1"),
    });
    assert_eq!(rig.request("POST /login").body("x").send().header("set-cookie"), "sid=ann, cart=1");
}
