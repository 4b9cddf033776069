//! `selvedge audit`.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::support::*;

/// Every page has a nonce and a time on the line of its title. Only paths with "edited" follow `title`.
fn site(title: &'static str) -> impl Fn(&Message) -> Script + Send + Sync + 'static {
    static SERIAL: AtomicUsize = AtomicUsize::new(0);
    move |request| {
        let (serial, target) = (SERIAL.fetch_add(1, SeqCst), request.target());
        let title = if target.contains("edited") { title } else { "Same" };
        let page = format!(
            "<html>\n<i n=\"{:x}\"></i><h1>{title}</h1> at {}\n",
            fastrand::u64(..),
            Rig::date(serial as i64 * 40_000)
        );
        let html = |body: &[u8]| {
            ok(body).with("content-type: text/html\ncache-control: max-age=600\ncache-tag: a, b")
        };
        if target.ends_with(".png") {
            cached(page).with("content-type: image/png")
        } else if target.ends_with("gone") && title == "New" {
            status(404).then(page)
        } else if target.ends_with("gzip") {
            let mut gzip = flate2::write::GzEncoder::new(vec![], flate2::Compression::fast());
            gzip.write_all(page.as_bytes()).unwrap();
            html(&gzip.finish().unwrap()).with("content-encoding: gzip\nvary: accept-encoding")
        } else if target.ends_with("varied") {
            html(page.as_bytes()).with("vary: x-device")
        } else {
            html(page.as_bytes())
        }
    }
}

fn audit(edge: &impl EdgeApi, mut order: Value) -> Value {
    order["rate"] = 1000.into();
    edge.admin("POST /audit").body(order.to_string()).send().json()
}

fn stale_urls(report: &Value) -> Vec<&str> {
    let mut urls: Vec<_> =
        report["stale"].as_array().unwrap().iter().map(|page| page["url"].as_str().unwrap()).collect();
    urls.sort();
    urls
}

#[test]
fn stale_pages_are_named_and_nonces_and_times_raise_no_alarm() {
    let rig = Rig::new(site("Old"));
    for path in
        ["/same", "/same/gzip", "/edited?token=hunter2", "/edited/gone", "/edited/gzip", "/edited.png"]
    {
        rig.get_with(path, "accept-encoding: gzip");
    }
    rig.get_with("/edited/varied", "x-device: phone");
    rig.get_with("/edited/port", "host: site.test:4321");
    rig.origin.set(site("New"));
    rig.advance(90);
    let report = audit(&rig, json!({}));
    let paths = ["/edited/gone", "/edited/gzip", "/edited?token=***", ":4321/edited/port"];
    assert_eq!(stale_urls(&report), paths.map(|path| format!("http://site.test{path}")), "{report:#}");
    assert_eq!([&report["checked"], &report["failed"], &report["purged"]], [6, 0, 0]);
    assert_eq!(report["skipped"], json!({ "varies by a request header whose value is not kept": 1 }));
    let page = |end| {
        report["stale"]
            .as_array()
            .unwrap()
            .iter()
            .find(|page| page["url"].as_str().unwrap().ends_with(end))
            .unwrap()
    };
    assert_eq!([&page("gzip")["tags"], &page("gzip")["age"]], [&json!(["a", "b"]), &json!(90)]);
    let line = &page("gzip")["lines"][0];
    assert!(
        line["stored"].as_str().unwrap().contains("<h1>Old")
            && line["origin"].as_str().unwrap().contains("<h1>New")
    );
    assert_eq!(
        page("gone")["lines"][0],
        json!({ "stored": "Status 200 OK", "origin": "Status 404 Not Found" })
    );
    // It changes nothing in the store, and asks the origin for one page at a time.
    assert!(rig.get("/edited/gone").text().contains("Old"));
    assert_eq!(rig.origin.busiest(), 1);
}

#[test]
fn a_page_that_is_unchanged_costs_one_fetch_and_an_expired_one_none() {
    let rig =
        Rig::new(|request| ok("page").with(&format!("cache-control: max-age={}", &request.target()[1..])));
    rig.get("/10");
    rig.get("/600");
    rig.advance(20);
    let report = audit(&rig, json!({}));
    assert_eq!((&report["checked"], rig.origin.count()), (&json!(1), 3), "{report:#}");
}

#[test]
fn a_page_that_is_purged_during_its_audit_is_not_stale() {
    let (rig, gate) = (Rig::answering(cached("old")), Gate::new());
    rig.get("/");
    rig.origin.answer(cached("new").after(&gate));
    let auditing = rig.admin("POST /audit").spawn();
    gate.expect(1);
    rig.purge(json!({ "urls": "/" }));
    gate.open();
    let report = auditing.join().unwrap().json();
    assert_eq!(
        [&report["stale"], &report["skipped"]],
        [&json!([]), &json!({ "expired, purged or replaced": 1 })]
    );
}

#[test]
fn the_command_shows_the_lines_purges_on_request_and_exits_by_what_it_found() {
    let origin = Origin::new(site("Old"));
    let edge = Binary::configured("disk.path = 'cache'\ndisk.size = '1MiB'", "", &origin);
    let audit = |more: &[&str]| edge.command(&[&["audit", "--rate", "1000"], more].concat());
    assert!(audit(&[]).1.contains("No stored page matches"));
    for path in ["/news/same", "/news/edited*", "/edited"] {
        edge.get(path);
    }
    origin.set(site("New\u{1b}[31m"));
    let (code, said) = audit(&["--prefix", "/news/", "--purge"]);
    for expected in [
        "http://site.test/news/edited*\n",
        "tags    a b\n",
        "<h1>Old</h1>",
        "<h1>New?[31m",
        "2 checked, 1 stale, 1 purged",
    ] {
        assert!(code == 1 && said.contains(expected), "{said}");
    }
    assert_eq!(
        ["/news/same", "/news/edited*", "/edited"].map(|path| edge.get(path).cache()),
        ["HIT", "MISS", "HIT"]
    );
    let (code, said) = audit(&["--prefix", "/news/", "--json"]);
    let report: Value = serde_json::from_str(&said).unwrap();
    assert_eq!((code, &report["checked"], &report["stale"]), (0, &json!(2), &json!([])));

    origin.answer(status(503));
    let (code, said) = audit(&[]);
    assert!(
        code == 1 && said.contains("/edited: the origin answered 503") && said.contains("0 checked, 0 stale"),
        "{said}"
    );
    for (mistake, cause) in [(["--site", "other"], "no site is named"), (["--prefix", "news"], "/news")] {
        let (code, said) = audit(&mistake);
        assert!(code == 1 && said.contains(cause), "{said}");
    }
}
