//! `respond`, `error_pages` and `maintenance`.

use serde_json::json;

use crate::support::*;

const PAGES: &str = "error_pages = { 5xx = 'down', 504 = 'slow', 4xx = 'no' }\n";

fn shown(reply: Reply) -> String {
    format!("{} {}", reply.status, reply.text())
}

#[test]
fn respond_sends_exactly_what_is_written() {
    let icon = tempfile::Builder::new().suffix(".png").tempfile().unwrap();
    std::fs::write(&icon, pattern(3000)).unwrap();
    let site = format!(
        r#"respond.status = 404
        error_pages.404 = 'missing'
        response_headers.set.x-site = 'a'
        [[site.rule]]
        path = '/robots.txt'
        respond = {{ body = " Disallow: /\n", headers = {{ Cache-Control = 'max-age=5' }} }}
        [[site.rule]]
        path = '/icon'
        respond.body.file = {:?}
        [[site.rule]]
        path = '/ping'
        respond = {{ body = '{{}}', headers.Content-Type = 'application/json' }}
        [[site.rule]]
        path = '/api/*'
        origins = 'ORIGIN'"#,
        icon.path()
    );
    let rig = Rig::with(&format!("origins = []\n{site}"), |_| ok("api"));
    let robots = rig.get("/robots.txt");
    assert_eq!((robots.text(), robots.detail()), (" Disallow: /\n".into(), "respond".into()));
    assert_eq!(
        ["content-type", "cache-control", "x-site"].map(|name| robots.header(name)),
        ["text/plain; charset=utf-8", "max-age=5", "a"]
    );
    assert_eq!(rig.get("HEAD /robots.txt").header("content-length"), "13");
    assert_eq!(
        (rig.get("/icon").body.clone(), rig.get("/icon").header("content-type")),
        (pattern(3000), "image/png".into())
    );
    assert_eq!(rig.get("POST /ping").header("content-type"), "application/json");
    assert_eq!([shown(rig.get("/other")), shown(rig.get("/api/a"))], ["404 missing", "200 api"]);
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn error_pages_replace_the_edges_own_and_keep_their_status_and_detail() {
    let site =
        format!("{PAGES}[[site.rule]]\npath = '/staff'\ndeny = '127.0.0.1'\nerror_pages.403 = 'staff only'");
    let rig = Rig::configured("limits.request_body = 2", &site, Origin::new(|_| status(500).then("theirs")));
    assert_eq!(shown(rig.get("/")), "500 theirs");
    assert_eq!(shown(rig.get("/staff")), "403 staff only");
    assert_eq!(shown(rig.request("POST /").body("long").send()), "413 no");
    assert_eq!(shown(rig.get_with("/", "cache-control: only-if-cached")), "504 slow");
    rig.origin.stop();
    let down = rig.get("/");
    assert_eq!(
        [down.detail(), down.header("content-type"), down.header("cache-control"), shown(down)],
        ["origin-unreachable", "text/html; charset=utf-8", "no-store", "502 down"]
    );
}

#[test]
fn the_origins_errors_are_replaced_only_when_that_is_asked_for() {
    let site = format!(
        "{PAGES}replace_origin_errors = true\n[[site.rule]]\npath = '/api/*'\nreplace_origin_errors = false"
    );
    let rig = Rig::with(&site, |request| match request.target() {
        "/" => cached("page"),
        "/down" => status(503).then("zipped").with("content-encoding: gzip\nretry-after: 9"),
        _ => status(404).then("theirs").with("cache-control: max-age=9\netag: \"1\""),
    });
    assert_eq!([rig.get("/a").summary(), rig.get("/a").summary()], ["MISS no", "HIT no"]);
    assert_eq!([rig.get("HEAD /a").header("content-length"), rig.get("/a").header("etag")], ["2", ""]);
    let down = rig.get("POST /down");
    assert_eq!(
        [down.header("content-encoding"), down.header("retry-after"), shown(down)],
        ["", "9", "503 down"]
    );
    assert_eq!([shown(rig.get("/api/a")), shown(rig.get("/"))], ["404 theirs", "200 page"]);
}

#[test]
fn maintenance_serves_what_is_stored_at_any_age_and_leaves_the_origin_alone() {
    let disk = tempfile::tempdir().unwrap();
    let origin = Origin::new(|request| match request.target() {
        "/strict" => ok("page").with("cache-control: max-age=60, must-revalidate"),
        _ => ok("page").with("cache-control: s-maxage=60"),
    });
    let rig =
        Rig::configured(&format!("disk = {{ path = {:?}, size = '1MiB' }}", disk.path()), PAGES, origin);
    for path in ["/", "/purged", "/strict"] {
        rig.get(path);
    }
    let rig = rig.restart_after(|text| *text += "maintenance = true\nhealth_check = '/'");
    assert_eq!(rig.get("/").summary(), "HIT page");
    rig.advance(86_400);
    rig.purge(json!({ "urls": ["/purged"] }));
    assert_eq!([rig.get("/").summary(), rig.get("/").detail()], ["STALE page", "maintenance"]);
    for line in ["/new", "/purged", "/strict", "POST /"] {
        let reply = rig.get(line);
        assert_eq!(
            [reply.header("retry-after"), reply.detail(), shown(reply)],
            ["60", "maintenance", "503 down"],
            "{line}"
        );
    }
    let explained = rig.admin("POST /explain").body(r#"{"url": "/new"}"#).send().json();
    assert_eq!(explained["reason"], "maintenance");
    assert!(
        ["`maintenance`", "`error_pages`"].iter().all(|name| explained["steps"].to_string().contains(name))
    );
    assert_eq!(rig.origin.count(), 3);
}
