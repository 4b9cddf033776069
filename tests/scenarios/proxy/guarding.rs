//! `allow`, `deny` and `basic_auth`.

use base64::Engine;
use serde_json::json;

use crate::support::*;

const BEHIND_PROXY: &str = "server.trusted_proxies = '127.0.0.1'";

pub fn login(name_and_password: &str) -> String {
    format!("authorization: Basic {}", base64::engine::general_purpose::STANDARD.encode(name_and_password))
}

/// A file in which each user's password is `secret`.
pub fn htpasswd(users: &[&str], cost: u32) -> tempfile::NamedTempFile {
    let (file, hash) = (tempfile::NamedTempFile::new().unwrap(), bcrypt::hash("secret", cost).unwrap());
    std::fs::write(&file, users.iter().map(|user| format!("{user}:{hash}\n")).collect::<String>()).unwrap();
    file
}

fn from(address: &str) -> String {
    format!("x-forwarded-for: {address}")
}

#[test]
fn addresses_are_checked_on_hits_and_every_matching_guard_holds() {
    let site = "deny = '10.6.6.6'
        [[site.rule]]\npath = '*.css'\nttl = 5
        [[site.rule]]\npath = '/staff/*'\nallow = ['10.0.0.0/8', 'fd00::/8']\ndeny = '10.9.0.0/16'
        [[site.rule]]\npath = '/staff/pay/*'\nallow = '10.1.0.0/16'";
    let rig = Rig::configured(BEHIND_PROXY, site, Origin::new(|_| cached("page")));
    for (path, client, expected) in [
        ("/", "8.8.8.8", "200 MISS"),
        ("/", "10.6.6.6", "403 BYPASS"),
        ("/staff/a", "10.2.0.1", "200 MISS"),
        ("/staff/a", "fd00::1", "200 HIT"),
        ("/staff/a", "::ffff:10.2.0.1", "200 HIT"),
        ("/staff/a", "8.8.8.8", "403 BYPASS"),
        ("/staff/a", "10.2.0.1, 8.8.8.8", "403 BYPASS"),
        ("/staff/a", "10.9.0.1", "403 BYPASS"),
        ("/staff/a", "10.6.6.6", "403 BYPASS"),
        ("/staff/a.css", "8.8.8.8", "403 BYPASS"),
        ("POST /staff/a", "8.8.8.8", "403 BYPASS"),
        ("/staff/pay/a", "10.2.0.1", "403 BYPASS"),
        ("/staff/pay/a", "10.1.0.1", "200 MISS"),
    ] {
        let reply = rig.get_with(path, &from(client));
        assert_eq!(format!("{} {}", reply.status, reply.cache()), expected, "{path} from {client}");
    }
    assert_eq!(rig.origin.count(), 3);
    assert_eq!(rig.get_with("/", &from("10.6.6.6")).detail(), "forbidden");
}

#[test]
fn a_forwarded_address_from_a_stranger_is_not_believed() {
    let rig = Rig::with("allow = '10.0.0.0/8'", |_| cached("page"));
    for claim in [from("10.0.0.1"), "x-real-ip: 10.0.0.1".into(), "forwarded: for=10.0.0.1".into()] {
        assert_eq!(rig.get_with("/", &claim).status, 403);
    }
}

#[test]
fn no_spelling_of_a_guarded_path_reaches_the_origin() {
    let rig = Rig::with("[[site.rule]]\npath = ['/staging/*', '/login.php']\ndeny = '127.0.0.1'", |_| ok(""));
    for path in [
        "/staging",
        "/staging/",
        "/%73taging/a",
        "/%2573taging/a",
        "//staging/a",
        "/./staging/a",
        "/a/../staging/a",
        "/a/%2e%2e/staging/a",
        "/staging%2Fa",
        "/staging\\a",
        "/STAGING/a",
        "/staging;x/a",
        "/a/..;/staging/a",
        "/staging./a",
        "/index.php/staging/a",
        "/login.php/a",
        "/login.php%00.css",
        "http://site.test/staging/a",
    ] {
        assert_eq!(rig.get(path).status, 403, "{path}");
    }
    assert_eq!(["/stagings", "/a/staging/b", "/a/../b"].map(|path| rig.get(path).status), [200; 3]);
    assert_eq!(rig.origin.count(), 3);
}

#[test]
fn a_page_behind_a_password_is_cached_here_and_private_further_down() {
    let file = htpasswd(&["ada"], 4);
    let rig = Rig::with(&format!("basic_auth = {:?}\nbypass_headers = 'authorization'", file.path()), |_| {
        ok("page")
            .with("cache-control: public, max-age=5, s-maxage=60\ncdn-cache-control: max-age=60\netag: \"1\"")
    });
    assert_eq!(rig.get_with("/", &login("ada:secret")).summary(), "MISS page");
    assert!(!rig.origin.last().has("authorization"));
    for extra in ["", "if-none-match: \"1\"", "range: bytes=0-1"] {
        let hit = rig.request("/").with(&login("ada:secret")).with(extra).send();
        assert_eq!((hit.cache(), hit.header("cache-control")), ("HIT".into(), "private, max-age=5".into()));
        assert!(!hit.has("cdn-cache-control"));
    }
    assert_eq!(rig.get_with("HEAD /", &login("ada:secret")).cache(), "HIT");

    let long = login(&format!("ada:{}", "x".repeat(9000)));
    let malformed = ["", "authorization: Basic", "authorization: Basic !", "authorization: Bearer secret"];
    let wrong =
        [login("ada:wrong"), login("ada:wrong"), login("ada:"), login("bo:secret"), login("ada"), long];
    for header in wrong.iter().map(String::as_str).chain(malformed) {
        let refused = rig.get_with("/", header);
        assert_eq!((refused.status, refused.detail()), (401, "unauthorized".into()), "{header}");
        assert_eq!(refused.header("www-authenticate"), r#"Basic realm="default", charset="UTF-8""#);
    }
    assert_eq!(rig.request("POST /").with(&login("ada:secret")).body("form").send().status, 200);
    assert_eq!((rig.origin.last().text(), rig.origin.count()), ("form".into(), 2));
}

#[test]
fn a_password_must_be_in_every_matching_file_and_is_never_asked_for_in_the_clear() {
    let (authority, all, few) = (Authority::new(), htpasswd(&["ada", "bo"], 4), htpasswd(&["ada"], 4));
    let site = format!(
        "basic_auth = {:?}\n[[site.rule]]\npath = '/few/*'\nbasic_auth = {:?}",
        all.path(),
        few.path()
    );
    let top = format!("{}\ntls.redirect_http = true", authority.edge_settings());
    let rig = Rig::configured(&top, &site, Origin::new(|_| ok("")));
    assert_eq!(rig.get("/").status, 308);
    let status = |path, user| {
        Request::new(rig.edge.tls_addresses()[0], path)
            .over(authority.client())
            .with(&login(user))
            .send()
            .status
    };
    assert_eq!(
        [status("/", "bo:secret"), status("/few/a", "bo:secret"), status("/few/a", "ada:secret")],
        [200, 401, 200]
    );
}

#[test]
fn a_reload_takes_a_remembered_password_away() {
    let (origin, file) = (Origin::new(|_| cached("page")), htpasswd(&["ada", "bo"], 4));
    let edge = Binary::configured("log.access = 'json'", &format!("basic_auth = {:?}", file.path()), &origin);
    assert_eq!(edge.get_with("/", &login("bo:secret")).status, 200);
    std::fs::copy(htpasswd(&["ada"], 4), &file).unwrap();
    edge.admin("POST /reload").send();
    assert_eq!(edge.get_with("/", &login("bo:secret")).status, 401);
    assert_eq!(edge.get_with("/", &login("ada:secret")).summary(), "HIT page");

    let explain = |more: &[&str]| edge.command(&[&["explain", "http://site.test/"], more].concat()).1;
    assert!(
        explain(&[]).contains("detail=unauthorized") && explain(&[]).contains("`basic_auth` on the site")
    );
    assert!(explain(&["--user", "ada:secret"]).starts_with("Cached"));
    edge.process.after("unauthorized");
    assert!(!edge.process.output().contains("secret") && !edge.process.output().contains("Basic"));
}

#[test]
fn guesses_wait_in_their_own_line_and_past_it_are_refused() {
    // Each guess takes so long that few are hashed while the test runs.
    let file = htpasswd(&["ada"], 12);
    let site = format!("[[site.rule]]\npath = '/staging/*'\nbasic_auth = {:?}", file.path());
    let rig = Rig::configured(BEHIND_PROXY, &site, Origin::new(|_| cached("page")));
    let guess =
        |number| rig.request("/staging/a").with(&from("10.6.6.6")).with(&login(&format!("ada:{number}")));
    let _waiting: Vec<_> = (0..200).map(|number| guess(number).start().unwrap()).collect();
    until("guesses are refused", || rig.stats()["reasons"]["too-many-passwords"].as_u64() >= Some(50));

    assert_eq!(rig.get("/").status, 200);
    assert_eq!(
        rig.request("/staging/a").with(&from("10.0.0.1")).with(&login("ada:secret")).send().status,
        200
    );
    assert!(
        rig.stats()["reasons"]["unauthorized"].as_u64() < Some(64),
        "the right password did not wait for the line"
    );
}

#[test]
fn guesses_from_many_addresses_at_one_user_do_not_lock_out_another() {
    let file = htpasswd(&["ada", "bo"], 11);
    let rig =
        Rig::configured(BEHIND_PROXY, &format!("basic_auth = {:?}", file.path()), Origin::new(|_| ok("")));
    let guess = |number| {
        rig.request("/").with(&from(&format!("10.6.6.{number}"))).with(&login(&format!("ada:{number}")))
    };
    let _waiting: Vec<_> = (0..200).map(|number| guess(number).start().unwrap()).collect();
    until("guesses are refused", || rig.stats()["reasons"]["too-many-passwords"].as_u64() >= Some(100));
    assert_eq!(rig.get_with("/", &login("bo:secret")).status, 200);
}

#[test]
fn after_a_reload_a_crowd_with_the_right_password_is_let_in() {
    let (file, origin) = (htpasswd(&["ada"], 10), Origin::new(|_| cached("page")));
    let edge = Binary::configured(BEHIND_PROXY, &format!("basic_auth = {:?}", file.path()), &origin);
    for addresses in [200, 1] {
        assert_eq!(edge.admin("POST /reload").send().status, 200);
        let visit = |number| {
            edge.request("/")
                .with(&from(&format!("10.0.0.{}", number % addresses)))
                .with(&login("ada:secret"))
        };
        let replies = all_at_once((0..200).map(visit))();
        assert_eq!(
            replies.iter().filter(|reply| reply.status != 200).count(),
            0,
            "from {addresses} addresses"
        );
    }
}

#[test]
fn a_rule_with_only_a_guard_leaves_its_paths_to_later_rules() {
    for preset in ["", "preset = 'wordpress'"] {
        let site = format!(
            "{preset}\n[[site.rule]]\npath = '/*'\ndeny = '::ffff:10.6.6.6'\n[[site.rule]]\npath = '/.git/*'\nrespond.status = 404"
        );
        let rig = Rig::configured(BEHIND_PROXY, &site, Origin::new(|_| ok("")));
        assert_eq!([rig.get("/.git/config").status, rig.get_with("/", &from("10.6.6.6")).status], [404, 403]);
    }
}

#[test]
fn neither_a_rewrite_nor_an_index_leads_round_a_guard() {
    for (site, root) in [("", ""), ("rewrite = '/site/*'", "/site")] {
        let site = format!(
            "{site}\nindex = 'home.html'
            [[site.rule]]\npath = ['/admin/*', '/paid/']\ndeny = '127.0.0.1'
            [[site.rule]]\npath = '/v1/*'\nrewrite = '{root}/*'
            [[site.rule]]\npath = '/logos/*'\nrewrite = '{root}/admin/logos/*'"
        );
        let rig = Rig::with(&site, |_| ok(""));
        let guarded = ["/v1/admin/a", "/v1/%41dmin", "/v1/paid/", "/paid/home.html", "/paid/index.php"];
        assert_eq!(guarded.map(|path| rig.get(path).status), [403; 5]);
        assert_eq!(["/v1/a", "/logos/a", "/paid/a"].map(|path| rig.get(path).status), [200; 3]);
    }
}

#[test]
fn explain_asks_as_any_address() {
    let rig = Rig::with("[[site.rule]]\npath = '/staff/*'\nallow = '10.0.0.0/8'", |_| cached("page"));
    let explain =
        |question: serde_json::Value| rig.admin("POST /explain").body(question.to_string()).send().json();
    let refused = explain(json!({ "url": "/STAFF/a" }));
    assert_eq!((&refused["reason"], rig.origin.count()), (&json!("forbidden"), 0));
    assert_eq!(refused["steps"][0], "`allow` on /staff/* admits only 10.0.0.0/8.");
    assert_eq!(explain(json!({ "url": "/staff/a", "client": "10.0.0.1" }))["cacheable"], true);
}

#[test]
fn a_bad_password_file_is_refused_with_the_fix_and_without_its_text() {
    let (file, good) = (tempfile::NamedTempFile::new().unwrap(), bcrypt::hash("a", 4).unwrap());
    let read = |text: &str| {
        std::fs::write(&file, text).unwrap();
        selvedge::Config::from_toml(&format!("[[site]]\norigins = 'a:1'\nbasic_auth = {:?}", file.path()))
    };
    for (text, expected) in [
        ("ada:$apr1$hunter2$x", "line 1 is Apache's MD5; set it again with `htpasswd -B"),
        ("# staff\n\nada:hunter2", "line 3 is weak, damaged or not hashed"),
        ("ada:{SHA}hunter2=", "htpasswd -B"),
        ("ada:$2y$05$hunter2", "htpasswd -B"),
        ("hunter2", "line 1 is not `name:hash`"),
        ("", "it has no users"),
        (&format!("ada:{good}\nada:{good}"), "line 2 is named twice"),
    ] {
        let message = read(text).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("hunter2"), "{message}");
    }
    read(&format!("\u{feff}# staff\r\nada:{good}:a comment \r\n\r\n")).unwrap();
}

#[test]
fn a_move_or_a_copy_must_pass_the_guards_of_its_destination() {
    let passwords = htpasswd(&["ann"], 4);
    let site = format!(
        "[[site.rule]]\npath = '/office/*'\nallow = ['10.0.0.0/8']
        [[site.rule]]\npath = '/staff/*'\nbasic_auth = {:?}
        [[site.rule]]\npath = '/closed'\nrespond = {{ status = 404 }}",
        passwords.path()
    );
    let rig = Rig::with(&site, |_| status(201));
    let to = |destination: &str| rig.request("COPY /open/a").with(&format!("destination: {destination}"));
    for (destination, status) in [
        ("/office/a", 403),
        ("../office/a", 403),
        ("http://any.test/%6fffice/a", 403),
        ("/closed", 403),
        ("/staff/a", 401),
    ] {
        assert_eq!(to(destination).send().status, status, "{destination}");
    }
    assert_eq!(rig.origin.count(), 0);
    assert_eq!(
        [to("/open/b"), to("/staff/a").with(&login("ann:secret"))].map(|copy| copy.send().status),
        [201; 2]
    );
    assert!(!rig.origin.last().has("authorization"));
}
