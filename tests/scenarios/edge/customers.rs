//! A customer is one file: its site, its certificate, its token and its place on a compat port.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use selvedge::Config;
use serde_json::json;

use crate::support::*;

fn page(request: &Message) -> Script {
    ok(request.header("host")).with("cache-control: max-age=3600\nsurrogate-key: home")
}

fn site_file(name: &str, origin: &Origin, cert: &str, compat: SocketAddr) -> String {
    format!(
        "[[site]]\nhosts = ['{name}']\norigins = ['{}']\ncert = {cert}\npurge_token = 'token-of-{name}'
        [[compat]]\ndialect = 'varnish'\nlisten = '{compat}'",
        origin.url()
    )
}

#[test]
fn one_new_file_and_a_reload_add_a_site_under_load_and_the_others_lose_nothing() {
    let (origin, authority) = (Origin::new(page), Authority::new());
    let (_reserved, compat) = reserve_port();
    let folder = Arc::new(tempfile::tempdir().unwrap());
    let add = |name: &str| {
        let text = site_file(name, &origin, &authority.issue(name, name), compat);
        std::fs::write(folder.path().join(format!("sites/{name}.toml")), text).unwrap();
    };
    std::fs::create_dir(folder.path().join("sites")).unwrap();
    let main = Rig::toml("include = 'sites/*.toml'\ntls.listen = '127.0.0.1:0'", "");
    std::fs::write(folder.path().join("edge.toml"), main.split("[[site]]").next().unwrap()).unwrap();
    add("old.test");
    let edge = Binary::in_folder(folder.clone());
    let tls = edge.tls_address();
    let get = |host: &str| {
        Request::new(tls, "/").with(&format!("host: {host}")).over(authority.client()).try_send()
    };
    let purge = |address, line: &str, host: &str| {
        let request = Request::new(address, line).with("host: 127.0.0.1").with("xkey: home");
        request.with(&format!("authorization: Bearer token-of-{host}")).send().status
    };
    get("old.test").unwrap();
    assert!(get("new.test").is_err());

    let (is_done, served) = (AtomicBool::new(false), AtomicUsize::new(0));
    let some_more_are_served = || {
        let before = served.load(SeqCst);
        until("the load goes on", || served.load(SeqCst) > before + 10);
    };
    std::thread::scope(|scope| {
        let load = || {
            let started = std::time::Instant::now();
            while !is_done.load(SeqCst) && started.elapsed() < PATIENCE {
                assert_eq!(get("old.test").unwrap().summary(), "HIT old.test");
                served.fetch_add(1, SeqCst);
            }
        };
        [(); 3].iter().for_each(|()| drop(scope.spawn(load)));
        some_more_are_served();
        add("new.test");
        assert_eq!(edge.command(&["reload"]), (0, "The edge has reloaded.\n".into()));
        let caches = || [(); 2].map(|()| get("new.test").unwrap().summary());
        assert_eq!(caches(), ["MISS new.test", "HIT new.test"]);
        for (address, line) in [(compat, "PURGE /"), (edge.admin_address(), "POST /purge?tag=home")] {
            assert_eq!(purge(address, line, "new.test"), 200);
            assert_eq!(caches(), ["MISS new.test", "HIT new.test"]);
        }
        assert_eq!(purge(edge.admin_address(), "POST /purge?all=true&site=old.test", "new.test"), 403);
        assert_eq!(purge(edge.admin_address(), "/stats", "new.test"), 403);

        std::fs::remove_file(folder.path().join("sites/new.test.toml")).unwrap();
        assert_eq!(edge.command(&["reload"]).0, 0);
        assert_eq!(purge(compat, "PURGE /", "new.test"), 401);
        some_more_are_served();
        is_done.store(true, SeqCst);
    });
    assert_eq!(origin.seen().iter().filter(|request| request.header("host") == "old.test").count(), 1);
}

#[test]
fn a_request_to_a_shared_port_purges_the_site_that_its_token_or_its_names_choose() {
    const HOSTS: [&str; 4] = ["a.test", "b.test", "c.test", "d.test"];
    for (dialect, cases) in [
        (
            "varnish",
            vec![
                ("PURGE /", "host: b.test", 200, "b.test"),
                ("PURGE /", "host: a.test:6081\nxkey: home", 200, "a.test"),
                ("BAN /", "host: 127.0.0.1\nx-host: ^(b\\.test)$\nx-url: .*", 200, "b.test"),
                ("PURGE /", "host: 127.0.0.1\nxkey: home", 400, ""),
                ("PURGE /", "host: c.test", 401, ""),
                ("PURGE /", "host: gone.test\nxkey: home", 400, ""),
                ("PURGE /", "host: 127.0.0.1\nx-key: token-c\nxkey: home", 200, "c.test"),
                ("PURGE /", "host: a.test\nx-key: token-d\nxkey: home", 200, "d.test"),
                ("PURGE /", "host: c.test\nx-key: token-d\nxkey: home", 200, "d.test"),
            ],
        ),
        (
            "fastly",
            vec![
                ("POST /service/b.test/purge/home", "host: 127.0.0.1", 200, "b.test"),
                ("POST /purge/a.test/", "host: 127.0.0.1", 200, "a.test"),
                ("POST /service/any/purge_all", "host: 127.0.0.1\nfastly-key: token-c", 200, "c.test"),
                ("POST /service/c.test/purge_all", "host: 127.0.0.1", 401, ""),
            ],
        ),
        (
            "cloudflare",
            vec![
                ("POST /client/v4/zones/a.test/purge_cache", "host: 127.0.0.1", 200, "a.test"),
                (
                    "POST /zones/1/purge_cache",
                    "host: 127.0.0.1\nauthorization: Bearer token-d",
                    200,
                    "d.test",
                ),
                ("GET /client/v4/zones?name=b.test", "host: 127.0.0.1", 200, ""),
            ],
        ),
    ] {
        let (_reserved, port) = reserve_port();
        let guards = ["allow = '127.0.0.1'", "allow = '127.0.0.1'", "token = 'token-c'", "token = 'token-d'"];
        let sites = HOSTS.iter().zip(guards).map(|(host, guard)| {
            format!("origins = ['ORIGIN']\nhosts = '{host}'\n[[compat]]\ndialect = '{dialect}'\nlisten = '{port}'\nsite = '{host}'\n{guard}")
        });
        let rig = Rig::with(&sites.collect::<Vec<_>>().join("\n[[site]]\n"), page);
        assert_eq!(rig.edge.compat_addresses(), [port; 4]);
        let missed = || -> String {
            HOSTS
                .into_iter()
                .filter(|host| rig.get_with("/", &format!("host: {host}")).cache() == "MISS")
                .collect()
        };
        missed();
        for (line, headers, status, purged) in cases {
            let request = headers.lines().fold(Request::new(port, line), Request::with);
            let body = if line.ends_with("purge_cache") {
                json!({ "tags": ["home"] }).to_string()
            } else {
                String::new()
            };
            assert_eq!((request.body(body).send().status, &*missed()), (status, purged), "{line} {headers}");
        }
    }
}

#[test]
fn a_request_that_may_mean_another_site_is_not_given_to_the_only_one_that_needs_no_token() {
    let (_reserved, port) = reserve_port();
    let table = format!("[[compat]]\ndialect = 'varnish'\nlisten = '{port}'");
    let sites = format!(
        "hosts = 'site.test'\n{table}\nsite = 'site.test'\nallow = '127.0.0.1'
        [[site]]\nhosts = 'a.test'\norigins = 'ORIGIN'\npurge_token = 'right'\n{table}\nsite = 'a.test'
        [[site]]\nhosts = 'no-table.test'\norigins = 'ORIGIN'
        [[site]]\nname = 'any'\norigins = 'ORIGIN'"
    );
    let rig = Rig::with(&sites, page);
    rig.get("/");
    for (headers, status) in [
        (String::from("host: 127.0.0.1\nauthorization: Bearer wrong"), 401),
        ("host: no-table.test".into(), 400),
        ("host: served-by-any.test".into(), 400),
        ("host: 127.0.0.1".into(), 200),
        (format!("host: edge.internal:{}", port.port()), 200),
    ] {
        let purge = headers.lines().fold(Request::new(port, "PURGE /").with("xkey: home"), Request::with);
        let due = if status == 200 { "MISS" } else { "HIT" };
        assert_eq!((purge.send().status, &*rig.get("/").cache()), (status, due), "{headers}");
    }
}

#[test]
fn a_customers_certificate_is_no_fallback_and_a_replacement_for_another_name_is_not_used() {
    let authority = Authority::new();
    let site = format!(
        "hosts = ['*.shop.test', 'www.test']\ncert = {}\n[[site]]\nhosts = 'b.shop.test'\norigins = 'ORIGIN'",
        authority.issue("shop", "*.shop.test")
    );
    let origin = Origin::new(page);
    let edge =
        Binary::configured("tls.listen = '127.0.0.1:0'\ntls.refresh_interval = '20ms'", &site, &origin);
    let get = |host: &str| {
        let request = Request::new(edge.tls_address(), "/").with(&format!("host: {host}"));
        request
            .over(authority.client())
            .try_send()
            .map(|reply| reply.status)
            .map_err(|error| error.to_string())
    };
    assert!(edge.process.output().contains("is not for www.test"));
    for host in ["b.shop.test", "stranger.test", "127.0.0.1"] {
        assert!(get(host).is_err_and(|error| error.contains("fatal alert")), "{host}");
    }
    authority.issue("shop", "other.test");
    assert!(edge.process.after("is for other.test").ends_with("stays in use"));
    assert_eq!(get("a.shop.test"), Ok(200));
}

#[test]
fn a_second_sites_file_leaves_the_first_files_hook_and_port_to_the_first_site() {
    let folder = tempfile::tempdir().unwrap();
    let senders = "[[webhook]]\nname = 'cms'\nprovider = 'token'\nsecret = 'cms-secret'
        [[compat]]\ndialect = 'varnish'\nlisten = 0\nallow = '127.0.0.1'";
    std::fs::write(
        folder.path().join("new.toml"),
        "[[site]]\nhosts = 'new.test'\norigins = 'http://127.0.0.1:1'",
    )
    .unwrap();
    let top = format!("include = '{}/*.toml'", folder.path().display());
    let rig = Rig::configured(&top, senders, Origin::new(page));
    rig.get("/");
    let hook = rig.request("POST /.selvedge/hooks/cms").with("authorization: Bearer cms-secret");
    for purge in [hook.body(r#"{"tags": ["home"]}"#), Request::new(rig.edge.compat_addresses()[0], "PURGE /")]
    {
        assert_eq!((purge.send().status, rig.get("/").cache()), (200, "MISS".into()));
    }
}

#[test]
fn a_sites_certificate_is_shown_for_its_own_hosts_and_for_no_others() {
    let authorities = [(); 3].map(|()| Authority::new());
    let [main, first, second] = [0, 1, 2].map(|index| authorities[index].issue("wild", "*.shop.test"));
    let site = |host, cert| format!("origins = 'ORIGIN'\nhosts = '{host}'\ncert = {cert}\n[[site]]\n");
    let sites = site("a.shop.test", first) + &site("b.shop.test", second) + "origins = 'ORIGIN'";
    let rig = Rig::configured(
        &format!("tls.listen = '127.0.0.1:0'\ntls.certs = [{main}]"),
        &sites,
        Origin::new(page),
    );
    for (authority, host) in authorities.iter().zip(["c.shop.test", "a.shop.test", "b.shop.test"]) {
        let request = Request::new(rig.edge.tls_addresses()[0], "/").with(&format!("host: {host}"));
        assert_eq!(request.over(authority.client()).send().text(), host);
    }
}

#[test]
fn a_certificate_or_a_token_that_cannot_be_right_is_refused() {
    let authority = Authority::new();
    let cert = format!("hosts = 'a.test'\ncert = {}", authority.issue("a", "a.test"));
    let other = "[[site]]\nhosts = 'b.test'\norigins = 'b'";
    for (top, site, cause) in [
        ("", cert.clone(), "[tls] with listen"),
        (
            "tls.listen = 443",
            cert.replace("'a.test'", "'b.test'"),
            "is for a.test, and this site's hosts are b.test",
        ),
        ("tls.listen = 443", "cert = 'a.pem'".into(), r#"write cert = { cert = "site.pem""#),
        ("NO_TOKEN", "purge_token = 'hunter2'".into(), "set `admin.token`"),
        ("", format!("purge_token = '{TOKEN}'"), "is the admin token"),
        ("", format!("purge_token = 'hunter2'\n{other}\npurge_token = 'hunter2'"), "give each site its own"),
    ] {
        let error = Config::from_toml(&Rig::toml(top, &site)).unwrap_err().to_string();
        assert!(error.contains(cause) && !error.contains("hunter2") && !error.contains(TOKEN), "{error}");
    }
}
