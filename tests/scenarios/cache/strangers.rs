//! The store holds only what a stranger could have fetched, whatever the origin's headers say.

use serde_json::json;

use crate::store::disk::with_disk;
use crate::support::*;

const CARELESS: &str = "cache-control: public, max-age=3600, s-maxage=3600";

/// Shows who is asking, and says that anyone may have that.
fn careless(request: &Message) -> Script {
    let known =
        ["cookie", "authorization", "x-api-key", "x-hasura-admin-secret"].map(|name| request.header(name));
    ok(format!("for [{}]", known.concat())).with(CARELESS)
}

/// The answer, once any fetch that it has caused in the background is over.
fn settled(rig: &Rig, line: &str, headers: &str) -> Reply {
    let reply = rig.get_with(line, headers);
    rig.settle();
    reply
}

fn cookies_seen(rig: &Rig) -> Vec<String> {
    rig.origin.seen().iter().map(|request| request.header("cookie")).collect()
}

#[test]
fn a_personal_answer_is_never_stored_and_a_login_never_gets_a_strangers_page() {
    for settings in ["", "ttl = 60", "preset = 'strapi'", "preset = 'nextjs'", "preset = 'wordpress'"] {
        for login in [
            "cookie: connect.sid=a",
            "cookie: _ga=1; token=a",
            "cookie: _gallery_session=a",
            "authorization: Basic YQ==",
            "x-api-key: a",
            "x-hasura-admin-secret: a",
        ] {
            let rig = Rig::with(settings, careless);
            let own = format!("for [{}]", login.split_once(": ").unwrap().1);
            let texts = [login, "", login, ""].map(|headers| settled(&rig, "/account", headers).text());
            assert_eq!(texts, [&own, "for []", &own, "for []"], "{settings} {login}");
        }
    }
}

#[test]
fn trackers_are_left_out_of_a_fetch_for_the_store_and_of_no_other() {
    let rig = Rig::with("key_cookies = 'plan'", |request| careless(request).with("vary: Cookie"));
    let trackers = "_ga=1; _ga_X1=2; OptanonConsent=3";
    assert_eq!(rig.get_with("/", &format!("cookie: {trackers}")).summary(), "MISS for []");
    assert_eq!([rig.get_with("/", "cookie: _fbp=9"), rig.get("/")].map(|reply| reply.cache()), ["HIT"; 2]);
    assert_eq!(rig.get_with("/", "cookie: _ga=1; plan=gold").summary(), "MISS for [plan=gold]");
    assert_eq!(rig.get_with("/", "cookie: plan=gold; _gid=2").summary(), "HIT for [plan=gold]");
    assert_eq!(rig.get_with("POST /", &format!("cookie: {trackers}")).text(), format!("for [{trackers}]"));
    assert_eq!(rig.get_with("/", "cookie: _ga=1; theme=a").summary(), "MISS for [_ga=1; theme=a]");
}

#[test]
fn a_storable_personal_answer_is_followed_by_one_fetch_as_a_stranger() {
    let rig = Rig::new(careless);
    let first = settled(&rig, "/", "cookie: theme=a");
    assert_eq!((first.summary(), first.detail()), ("MISS for [theme=a]".into(), "request-cookie".into()));
    assert_eq!(settled(&rig, "/", "cookie: theme=b").summary(), "HIT for []");
    assert_eq!(settled(&rig, "/", "cookie: sid=c").summary(), "MISS for [sid=c]");
    assert_eq!(cookies_seen(&rig), ["theme=a", "", "sid=c"]);
}

#[test]
fn a_private_page_or_a_one_time_link_is_fetched_once() {
    let last_modified = format!("last-modified: {}", Rig::date(-9999));
    for script in [
        ok("mine").with("cache-control: private"),
        ok("used up"),
        ok("used up").with(&last_modified),
        ok("welcome").with(CARELESS).with("set-cookie: sid=b"),
        status(302).with("location: /").with(CARELESS),
    ] {
        let rig = Rig::with("default_ttl = 60", move |_| script.clone());
        settled(&rig, "/link", "cookie: theme=a");
        assert_eq!(cookies_seen(&rig), ["theme=a"]);
    }
}

#[test]
fn a_stranger_who_is_refused_is_remembered_for_a_while() {
    for refusal in
        [status(401), status(403), status(500), status(302).with("location: /login").with(CARELESS)]
    {
        let rig = Rig::new(move |request| match request.has("cookie") {
            true => ok("members' file").with(CARELESS).with("content-type: image/png"),
            false => refusal.clone(),
        });
        let strangers_fetches = || cookies_seen(&rig).iter().filter(|cookie| cookie.is_empty()).count();
        for cookie in ["cookie: sid=a", "cookie: theme=b", "cookie: sid=c"] {
            assert_eq!(settled(&rig, "/a.png", cookie).summary(), "MISS members' file");
        }
        assert_eq!(strangers_fetches(), 1);
        rig.advance(3601);
        settled(&rig, "/a.png", "cookie: sid=a");
        assert_eq!(strangers_fetches(), 2);
        assert_ne!(rig.get("/a.png").status, 200);
    }
}

#[test]
fn who_may_take_a_strangers_copy_goes_by_its_type_its_status_and_its_lifetime() {
    let askers = ["cookie: theme=a", "cookie: PHPSESSID=a", "authorization: Bearer a"];
    for (code, headers, expected) in [
        (200, "content-type: text/html\ncache-control: max-age=60", ["HIT", "MISS", "MISS"]),
        (200, "content-type: application/json\ncache-control: public, s-maxage=60", ["HIT", "MISS", "MISS"]),
        (200, "content-type: text/html\ncache-control: max-age=60\nvary: Cookie", ["MISS"; 3]),
        (200, "content-type: text/html", ["MISS"; 3]),
        (200, "content-type: text/css", ["HIT"; 3]),
        (200, "content-type: font/woff2\ncache-control: max-age=60", ["HIT"; 3]),
        (302, "location: /login\ncache-control: max-age=60", ["MISS"; 3]),
        (404, "content-type: image/png\ncache-control: max-age=60", ["MISS"; 3]),
    ] {
        let rig = Rig::with("default_ttl = 60", move |_| status(code).with(headers).then("a"));
        assert_eq!([rig.get("/").cache(), rig.get("/").cache()], ["MISS", "HIT"]);
        assert_eq!(askers.map(|asker| settled(&rig, "/", asker).cache()), expected, "{code} {headers}");
    }
}

#[test]
fn a_cookie_that_the_origin_has_set_is_a_session_also_after_a_restart() {
    let (rig, _folder) = with_disk("", |request| match request.target() {
        "/login" => status(204).with(
            "set-cookie: k9=a; Path=/\nset-cookie: cc_cookie=yes\nset-cookie: _fbp=1\nset-cookie: theme=",
        ),
        _ => careless(request),
    });
    let verdicts = |rig: &Rig| {
        ["k9=a", "cc_cookie=yes", "_fbp=1", "theme=a"]
            .map(|cookie| settled(rig, "/", &format!("cookie: {cookie}")).cache())
    };
    rig.get("/");
    assert_eq!(verdicts(&rig), ["HIT"; 4]);
    rig.get("POST /login");
    assert_eq!(verdicts(&rig), ["MISS", "MISS", "HIT", "HIT"]);
    assert_eq!(verdicts(&rig.restart()), ["MISS", "MISS", "HIT", "HIT"]);
}

#[test]
fn a_crowd_with_cookies_costs_two_fetches_and_after_a_purge_one() {
    let rig = Rig::answering(ok(""));
    for (fetches, waiters) in [(2, 998), (1, 999)] {
        let (gate, before) = (Gate::new(), rig.origin.count());
        rig.origin.answer(cached("public").after(&gate));
        let replies =
            all_at_once((0..1000).map(|index| rig.request("/").with(&format!("cookie: visitor={index}"))));
        rig.until_stat("/waiters", waiters);
        gate.open();
        assert!(replies().iter().all(|reply| reply.text() == "public"));
        rig.settle();
        assert_eq!(rig.origin.count() - before, fetches);
        rig.purge(json!({ "urls": "/" }));
    }
}

#[test]
fn a_crowd_that_waited_for_a_refused_stranger_gets_its_own_pages() {
    for refusal in
        [status(401), status(500), status(503), Script::hang_up(), ok("log in").with("set-cookie: sid=new")]
    {
        let gate = Gate::new();
        let held = gate.clone();
        let rig = Rig::new(move |request| match request.has("cookie") {
            true => careless(request).after(&held),
            false => refusal.clone().after(&held),
        });
        let replies = all_at_once((0..10).map(|index| rig.request("/").with(&format!("cookie: k={index}"))));
        rig.until_stat("/waiters", 8);
        gate.open();
        for (index, reply) in replies().iter().enumerate() {
            assert_eq!((reply.text(), reply.has("set-cookie")), (format!("for [k={index}]"), false));
        }
    }
}

#[test]
fn no_session_waits_for_anothers_long_poll() {
    let gate = Gate::new();
    let held = gate.clone();
    let rig = Rig::new(move |request| match request.header("cookie").as_str() {
        "sid=b" => ok("news for b"),
        _ => ok("news").after(&held),
    });
    let polling = [rig.request("/poll").with("cookie: sid=a").spawn(), rig.request("/poll").spawn()];
    gate.expect(2);
    assert_eq!(rig.get_with("/poll", "cookie: sid=b").text(), "news for b");
    gate.open();
    assert_eq!(polling.map(|reply| reply.join().unwrap().text()), ["news"; 2]);
}

#[test]
fn a_refresh_is_a_strangers_and_its_cookie_reaches_nobody() {
    let rig = Rig::with("strip_set_cookie = true", |_| {
        ok("a").with("content-type: text/css\ncache-control: max-age=60, stale-while-revalidate=60\nset-cookie: sid=new")
    });
    rig.get("/");
    for (seconds, verdict) in [(61, "STALE"), (200, "MISS")] {
        rig.advance(seconds);
        let reply = settled(&rig, "/", "cookie: sid=mine\nx-api-key: mine");
        assert_eq!((reply.cache(), reply.has("set-cookie")), (verdict.into(), false));
    }
    assert_eq!(rig.origin.count(), 3);
    assert!(!format!("{:?}", rig.origin.seen()).contains("mine"));
}

#[test]
fn share_personal_stores_what_rfc_9111_allows() {
    let rig = Rig::with("share_personal = true", careless);
    for (path, first) in [("/a", "cookie: sid=a"), ("/b", "authorization: Bearer a")] {
        let stored = rig.get_with(path, first).text();
        for other in ["", "cookie: sid=b", "authorization: Bearer b"] {
            assert_eq!(rig.get_with(path, other).summary(), format!("HIT {stored}"));
        }
    }
}

#[test]
fn a_response_with_only_validators_is_revalidated_at_each_use_and_never_stands_in() {
    let file = |text: &str, age: i64| ok(text).with(&format!("last-modified: {}", Rig::date(-age)));
    let rig = Rig::answering(file("old", 99_999));
    assert_eq!(rig.get("/Release").cache_status(), "selvedge; fwd=uri-miss; fwd-status=200; stored");
    rig.origin.answer(status(304));
    assert_eq!(rig.get("/Release").summary(), "REVALIDATED old");
    rig.origin.answer(file("new", 1));
    assert_eq!(rig.get("/Release").text(), "new");
    rig.origin.answer(Script::hang_up());
    assert_eq!(rig.get("/Release").status, 504);
    rig.origin.answer(status(403));
    assert_eq!(rig.get("/Release").status, 403);
}

#[test]
fn a_date_never_confirms_a_file_that_some_header_has_chosen() {
    let rig = Rig::new(|request| match request.has("if-modified-since") {
        true => status(304),
        false => ok(request.header("x-pick")).with(&format!("last-modified: {}", Rig::date(-9999))),
    });
    let texts = ["x-pick: a", "", "x-pick: b", ""].map(|headers| rig.get_with("/", headers).text());
    assert_eq!(texts, ["a", "", "b", ""]);
}

#[test]
fn a_page_that_comes_with_a_cookie_needs_the_origins_own_lifetime() {
    for settings in ["", "guess_lifetime = true", "default_ttl = 60", "ttl = 60"] {
        let rig = Rig::with(settings, |_| {
            ok("token")
                .with("set-cookie: t=1\ncache-control: no-cache=\"set-cookie\"")
                .with(&format!("last-modified: {}", Rig::date(-9999)))
        });
        assert_eq!([rig.get("/").detail(), rig.get("/").detail()], ["set-cookie"; 2], "{settings}");
    }
}

#[test]
fn a_response_that_changes_a_keyed_cookie_is_not_stored_under_the_old_value() {
    let rig = Rig::with("key_cookies = 'group'\nstrip_set_cookie = true", |_| {
        cached("trade price").with("set-cookie: group=trade")
    });
    let twice = |headers| [(); 2].map(|()| rig.get_with("/", headers).cache());
    assert_eq!(
        ["", "cookie: group=retail", "cookie: group=trade"].map(twice),
        [["MISS"; 2], ["MISS"; 2], ["MISS", "HIT"]]
    );
}

#[test]
fn a_head_stays_a_head_until_its_url_is_known_to_be_stored() {
    let rig = Rig::with("default_ttl = 60", |_| cached("twelve bytes"));
    for headers in ["", "cookie: theme=a", ""] {
        let head = settled(&rig, "HEAD /link", headers);
        assert_eq!((head.cache(), head.header("content-length")), ("MISS".into(), "12".into()));
    }
    assert_eq!(rig.get("HEAD /link").detail(), "head");
    assert!(rig.origin.seen().iter().all(|request| request.method() == "HEAD"));
    rig.get("/link");
    assert_eq!(rig.get("HEAD /link").cache(), "HIT");
    rig.purge(json!({ "urls": "/link" }));
    assert_eq!([(); 2].map(|()| settled(&rig, "HEAD /link", "").cache()), ["MISS", "HIT"]);
}

#[test]
fn a_request_whose_answer_is_not_stored_keeps_its_whole_query() {
    let rig = Rig::with("strip_query = 'utm_*'\nsort_query = true\nbypass_cookies = 'admin'", |request| {
        status(302).with("location: /next").then(request.target())
    });
    for (method, headers) in
        [("POST", ""), ("GET", "cookie: admin=1"), ("GET", "cookie: sid=1"), ("HEAD", "")]
    {
        let reply = rig.get_with(&format!("{method} /signup?z=1&utm_source=mail&a=2"), headers);
        assert_eq!(rig.origin.last().target(), "/signup?z=1&utm_source=mail&a=2", "{method} {headers}");
        assert_eq!(reply.header("location"), "/next", "the origin has left the parameter out itself");
    }
    let reply = rig.get("/signup?z=1&utm_source=mail&a=2");
    assert_eq!(
        (reply.text(), reply.header("location")),
        ("/signup?a=2&z=1".into(), "/next?utm_source=mail".into())
    );
}

#[test]
fn a_personal_answer_gets_browser_ttl_as_the_strangers_copy_does() {
    let rig = Rig::with("browser_ttl = 60", careless);
    assert_eq!(rig.get_with("/", "cookie: sid=a").header("cache-control"), "private, max-age=60");
}

#[test]
fn a_page_that_is_not_stored_gets_its_visitors_trackers() {
    for wall in [status(302).with("location: /\nset-cookie: _fbp=new\ncache-control: no-store"), status(403)]
    {
        for inside in [ok("inside"), cached("inside")] {
            let wall = wall.clone();
            let rig =
                Rig::new(move |request| if request.has("cookie") { inside.clone() } else { wall.clone() });
            assert_ne!(rig.get_with("/", "cookie: _fbp=1").status, 200, "nothing is known of the URL yet");
            for _ in 0..10 {
                assert_eq!(settled(&rig, "/", "cookie: _fbp=1").summary(), "MISS inside");
                rig.advance(20);
            }
            assert_ne!(rig.get("/").status, 200);
        }
    }
}

#[test]
fn a_page_that_may_be_stored_again_is_stored_for_visitors_with_trackers() {
    let rig = Rig::with("default_ttl = 60", |_| status(404));
    rig.get("/");
    rig.origin.answer(ok("published"));
    assert_eq!([(); 2].map(|()| settled(&rig, "/", "cookie: _ga=1").cache()), ["MISS", "HIT"]);
}

#[test]
fn what_came_before_a_crowd_does_not_keep_it_from_sharing() {
    let private = ok("mine").with("cache-control: private");
    for (earlier, purges, crowd, fetches) in [
        (vec![("", status(404))], true, "", 2),
        (vec![("", private.clone())], true, "", 2),
        (vec![("", status(403))], false, "", 2),
        (vec![("cookie: k=1", private), ("", cached("a"))], true, "", 1),
        (vec![], false, "range: bytes=0-", 2),
    ] {
        let (rig, gate) = (Rig::answering(ok("")), Gate::new());
        for (headers, script) in earlier {
            rig.origin.answer(script);
            settled(&rig, "/", headers);
        }
        if purges {
            rig.purge(json!({ "all": true }));
        }
        let before = rig.origin.count();
        rig.origin.answer(cached("public").after(&gate));
        let request =
            |index| crowd.lines().fold(rig.request("/").with(&format!("cookie: k={index}")), Request::with);
        let replies = all_at_once((0..20).map(request));
        rig.until_stat("/waiters", 20 - fetches);
        gate.open();
        assert!(replies().iter().all(|reply| reply.text() == "public"));
        rig.settle();
        assert_eq!(rig.origin.count() - before, fetches);
    }
}

#[test]
fn the_origins_cookies_are_known_to_its_domains_other_sites_and_after_an_upgrade() {
    let origin = Origin::new(|request| match request.target() {
        "/login" => status(204).with("set-cookie: k9=a; Path=/; Domain=.Site.test"),
        _ => careless(request),
    });
    let others = "[[site]]\nhosts = 'auth.site.test'\norigins = 'ORIGIN'\n[[site]]\nhosts = 'website.test'\norigins = 'ORIGIN'";
    let edge = Upgradable::configured("", &format!("hosts = 'site.test'\n{others}"), &origin);
    let page_on = |host: &str| {
        edge.get_with("/", &format!("host: {host}"));
        edge.get_with("/", &format!("host: {host}\ncookie: k9=a")).text()
    };
    edge.get_with("POST /login", "host: auth.site.test");
    assert_eq!(["site.test", "website.test"].map(page_on), ["for [k9=a]", "for []"]);
    edge.upgrade();
    until("the new process knows it", || page_on("site.test") == "for [k9=a]");
}

#[test]
fn a_cookie_that_the_settings_add_reaches_the_origin() {
    let rig = Rig::with("request_headers.set.Cookie = 'gate=1'", careless);
    assert_eq!(
        ["cookie: _ga=1", "cookie: sid=a"].map(|headers| rig.get_with("/", headers).text()),
        ["for [gate=1]"; 2]
    );
}

#[test]
fn a_presets_lifetime_shares_no_captcha_and_repeats_no_download() {
    let rig = Rig::with("preset = 'wagtail'", |request| {
        let image = ok(request.header("cookie")).with("content-type: image/png");
        if request.target() == "/a.png?t=1" { image.with("content-disposition: attachment") } else { image }
    });
    rig.get("/captcha");
    for target in ["/captcha", "/a.png?t=1"] {
        assert_eq!(settled(&rig, target, "cookie: PHPSESSID=a").text(), "PHPSESSID=a");
    }
    assert_eq!(rig.origin.count(), 3);
}

#[test]
fn a_token_in_a_header_reaches_only_the_visitor_who_was_given_it() {
    let tokens_of_two = |settings: &str, name: &'static str, directives: &'static str| {
        let count = std::sync::atomic::AtomicU32::new(1);
        let rig = Rig::with(settings, move |_| {
            let token = count.fetch_add(1, std::sync::atomic::Ordering::SeqCst);
            ok("cart").with(&format!("{name}: {token}\ncache-control: {directives}"))
        });
        [(); 2].map(|()| rig.get("/")).map(|reply| format!("{} {}", reply.detail(), reply.header(name)))
    };
    for name in ["x-auth-token", "woocommerce-session", "cart-token", "authorization", "x-csrf-token"] {
        assert_eq!(tokens_of_two("", name, "max-age=600"), ["sets-token 1", "sets-token 2"], "{name}");
        assert_eq!(tokens_of_two("preset = 'strapi'", name, "public"), ["sets-token 1", "sets-token 2"]);
    }
    assert_eq!(tokens_of_two("strip_set_cookie = true", "cart-token", "max-age=600"), [" 1", " "]);
    assert_eq!(tokens_of_two("", "cart-token", "max-age=600, private=cart-token"), [" 1", " "]);
    assert_eq!(
        tokens_of_two("response_headers.remove = 'cart-token'", "cart-token", "max-age=600"),
        [" "; 2]
    );
    let on_response = "[[site.on_response]]\nwhen.status = 200\nresponse_headers.remove = 'cart-token'";
    assert_eq!(tokens_of_two(on_response, "cart-token", "max-age=600"), [" "; 2]);
    assert_eq!(tokens_of_two("", "x-next-page-token", "max-age=600"), [" 1"; 2]);
}

#[test]
fn a_range_of_a_download_is_not_followed_by_a_fetch_of_the_whole() {
    let headers = "content-range: bytes 0-1/4\ncontent-disposition: Attachment\ncache-control: max-age=600";
    let rig = Rig::answering(status(206).with(headers).then("ab"));
    assert_eq!(settled(&rig, "/once", "range: bytes=0-1").status, 206);
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_page_that_is_not_stored_gets_its_visitors_campaign() {
    let rig =
        Rig::with("strip_query = 'utm_*'", |request| ok(request.target()).with("cache-control: private"));
    rig.get("/landing");
    assert_eq!(settled(&rig, "/landing?utm_source=mail", "").text(), "/landing?utm_source=mail");

    rig.origin.answer(cached("public"));
    // Steady visits do not keep it from the store for good.
    for _ in 0..6 {
        assert_eq!(settled(&rig, "/landing?utm_source=a", "").detail(), "request-query");
        rig.advance(21);
    }
    settled(&rig, "/landing?utm_source=a", "");
    assert_eq!(rig.get("/landing?utm_source=b").summary(), "HIT public");
}

#[test]
fn a_cookie_that_a_login_check_has_set_is_a_session() {
    let rule = "[[site.rule]]\npath = '/members'\nforward_auth.url = 'ORIGIN/check'";
    let rig = Rig::with(rule, |request| match request.target() {
        "/check" => status(204).with("set-cookie: k9=a"),
        _ => careless(request),
    });
    rig.get("/");
    assert_eq!(rig.get("/members").header("set-cookie"), "k9=a");
    assert_eq!(rig.get_with("/", "cookie: k9=a").summary(), "MISS for [k9=a]");
}
