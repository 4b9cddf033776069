//! A changed setting reaches the copies that are already stored.

use crate::store::disk::with_disk;
use crate::support::*;

/// What a stranger gets before the file is reloaded with `after`, and then.
fn across_reload(before: &str, after: &str, first: &str, response: &'static str) -> [String; 2] {
    let origin = Origin::new(move |request| match request.has("if-modified-since") {
        true => status(304),
        false => ok(request.header("x-pick") + &request.header("cookie")).with(response),
    });
    let edge = Binary::configured("", &format!("{before}\n# more"), &origin);
    edge.get_with("/", first);
    let earlier = edge.get("/").summary();
    let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    std::fs::write(edge.path("edge.toml"), file.replace(&format!("{before}\n# more"), &format!("{after}\n")))
        .unwrap();
    assert_eq!(edge.admin("POST /reload").send().status, 200);
    [earlier, edge.get("/").summary()]
}

#[test]
fn a_setting_that_stops_a_leak_applies_at_once() {
    let response = "cache-control: max-age=31536000\nlast-modified: Tue, 14 Nov 2023 21:56:40 GMT";
    for (before, after, first, leaked) in [
        ("", "bypass_headers = 'x-pick'", "x-pick: a", "HIT a"),
        (
            "",
            "[[site.rule]]\npath = '/other'\n[[site.rule]]\npath = '/'\nbypass_headers = 'x-pick'",
            "x-pick: a",
            "HIT a",
        ),
        ("", "[[site.rule]]\nwhen.header.X-Pick = true\nbypass = true", "x-pick: a", "HIT a"),
        ("", "[[site.rule]]\nwhen.client = '10.0.0.0/8'\nbypass = true", "x-pick: a", "HIT a"),
        (
            "share_personal = true",
            "share_personal = true\n[[site.rule]]\nwhen.cookie.sid = true\nbypass = true",
            "cookie: sid=a",
            "HIT sid=a",
        ),
        ("", "assume_vary = 'x-pick'", "x-pick: a", "HIT a"),
        ("share_personal = true", "", "cookie: sid=a", "HIT sid=a"),
        (
            "share_personal = true",
            "share_personal = true\nbypass_cookies = 'sid'",
            "cookie: sid=a",
            "HIT sid=a",
        ),
    ] {
        assert_eq!(across_reload(before, after, first, response), [leaked, "MISS "], "{after}");
    }
    for harmless in [
        "bypass_cookies = 'sid'\nmax_ttl = '1h'",
        "[[site.rule]]\nwhen.cookie.sid = true\nbypass = true",
        "[[site.rule]]\nwhen.header.User-Agent = '*Bot*'\nrespond.status = 403",
    ] {
        assert_eq!(across_reload("", harmless, "", response), ["HIT "; 2], "{harmless}");
    }
}

#[test]
fn a_shorter_lifetime_applies_at_once() {
    let year = "cache-control: max-age=31536000";
    for (before, after, response) in [
        ("", "max_ttl = 0", year),
        ("", "max_ttl = 0", "cache-control: max-age=60, stale-while-revalidate=31536000"),
        ("", "ttl = 0", year),
        ("ttl = '1y'", "", ""),
        ("default_ttl = '1y'", "default_ttl = 0", ""),
        ("status_ttl = { '200' = '1y' }", "", ""),
    ] {
        assert_eq!(across_reload(before, after, "", response), ["HIT ", "MISS "], "{before} to {after}");
    }
}

#[test]
fn a_copy_on_disk_is_held_to_the_settings_of_the_next_start() {
    let (rig, _folder) = with_disk("guess_lifetime = true", |request| match request.target() {
        _ if request.has("if-modified-since") => status(304),
        "/guessed" => ok("a").with(&format!("last-modified: {}", Rig::date(-9999))),
        _ => ok("a").with("cache-control: max-age=31536000"),
    });
    let paths = ["/guessed", "/year"];
    _ = paths.map(|path| rig.get(path));
    assert_eq!(paths.map(|path| rig.get(path).cache()), ["HIT"; 2]);
    let rig = rig.restart_after(|text| *text = text.replace("guess_lifetime = true", "max_ttl = 100"));
    rig.advance(40);
    assert_eq!(rig.get("/guessed").cache(), "REVALIDATED");
    assert_eq!(rig.get("/year").cache_status(), "selvedge; hit; ttl=60");
}

const DISK: &str = "disk = { path = 'store', size = '64MiB' }";

/// Puts `text` in force, by a restart or by a reload.
fn with_new_file(mut edge: Binary, text: &str, restarts: bool) -> Binary {
    std::fs::write(edge.path("edge.toml"), text).unwrap();
    if restarts {
        edge.process.signal("TERM");
        assert_eq!(edge.process.exit_code(), Some(0));
        return Binary::in_folder(edge.folder.clone());
    }
    assert_eq!(edge.admin("POST /reload").send().status, 200);
    edge
}

#[test]
fn a_site_that_gets_another_name_still_knows_its_origins_cookies() {
    let origin = Origin::new(|request| match request.target() {
        "/login" => status(204).with("set-cookie: k9=a"),
        _ => cached(request.header("cookie")),
    });
    let edge = Binary::configured("", "# more", &origin);
    edge.get("POST /login");
    let file = std::fs::read_to_string(edge.path("edge.toml")).unwrap();
    std::fs::write(edge.path("edge.toml"), file.replace("# more", "hosts = 'site.test'")).unwrap();
    assert_eq!(edge.admin("POST /reload").send().status, 200);
    assert_eq!([edge.get("/").cache(), edge.get("/").cache()], ["MISS", "HIT"]);
    assert_eq!(edge.get_with("/", "cookie: k9=a").summary(), "MISS k9=a");
}

#[test]
fn a_site_that_is_removed_leaves_its_cookies_to_no_other() {
    for restarts in [false, true] {
        let origin = Origin::new(|request| match request.target() {
            "/login" => status(204).with("set-cookie: k9=a"),
            _ => cached("page"),
        });
        let file = |sites: &str| Rig::toml(DISK, sites).replace("ORIGIN", &origin.url());
        let edge =
            Binary::with_file(&file("hosts = 'site.test'\n[[site]]\norigins = 'ORIGIN'\nhosts = 'b.test'"));
        edge.get_with("POST /login", "host: b.test");
        edge.get("/");
        let edge = with_new_file(edge, &file("hosts = 'site.test'"), restarts);
        assert_eq!(edge.get_with("/", "cookie: k9=a").summary(), "HIT page");
    }
}

#[test]
fn a_reload_names_the_hosts_and_sites_that_a_change_of_hosts_empties() {
    let origin = Origin::new(|_| cached("page"));
    let file = |hosts: &str| {
        let sites = format!("name = 'a'\nhosts = {hosts}\n[[site]]\norigins = 'ORIGIN'\nname = 'rest'");
        Rig::toml("", &sites).replace("ORIGIN", &origin.url())
    };
    let edge = Binary::with_file(&file("['a.test', 'b.test', '*.c.test']"));
    for (hosts, expected) in [
        ("['a.test', 'b.test', '*.c.test', '*.d.test']", vec![]),
        ("['a.test', '*.c.test']", vec!["site a, host b.test"]),
        ("['a.test', 'b.test']", vec!["site a", "site rest"]),
    ] {
        std::fs::write(edge.path("edge.toml"), file(hosts)).unwrap();
        assert_eq!(edge.admin("GET /reload").send().json()["emptied"], serde_json::json!(expected));
    }
}

#[test]
fn undoing_a_change_of_sites_brings_back_no_page_that_was_purged_meanwhile() {
    let sites = |first: &str, second: &str| format!("{first}\n[[site]]\norigins = 'ORIGIN'\n{second}");
    let usual = sites("name = 'a'\nhosts = ['site.test', 'kept.test']", "name = 'b'\nhosts = 'b.test'");
    let any_host = sites("name = 'a'", "name = 'b'\nhosts = 'b.test'");
    for (before, meanwhile, purged) in [
        (&usual, usual.replace("name = 'a'", "name = 'c'"), "c"),
        (&any_host, any_host.replace("name = 'a'", "name = 'c'"), "c"),
        (
            &usual,
            sites("name = 'a'\nhosts = 'kept.test'", "name = 'b'\nhosts = ['b.test', 'site.test']"),
            "b",
        ),
        (&any_host, any_host.replace("'b.test'", "['b.test', 'site.test']"), "b"),
        (&any_host, any_host.replace("'b.test'", "['b.test', '*.test']"), "b"),
        (&any_host, sites("name = 'a'\nhosts = 'kept.test'", "name = 'b'"), "b"),
    ] {
        for restarts in [false, true] {
            let origin = Origin::new(|_| cached("old").with("surrogate-key: page"));
            let file = |sites: &str| Rig::toml(DISK, sites).replace("ORIGIN", &origin.url());
            let change = |edge, sites: &str| with_new_file(edge, &file(sites), restarts);
            let edge = Binary::with_file(&file(before));
            edge.get("/");
            edge.get_with("/", "host: b.test");
            let edge = change(edge, &meanwhile);
            origin.answer(cached("new"));
            assert_eq!(edge.admin(&format!("POST /purge?site={purged}&tag=page")).send().status, 200);
            let edge = change(edge, before);
            assert_eq!(edge.get("/").summary(), "MISS new", "{meanwhile}");
            let other_site = if purged == "b" { "MISS new" } else { "HIT old" };
            assert_eq!(edge.get_with("/", "host: b.test").summary(), other_site, "{meanwhile}");
        }
    }
}
