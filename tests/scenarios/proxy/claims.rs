//! What visitors and the proxies in front may say of a request, and who is believed.

use crate::support::*;

#[test]
fn a_visitors_claims_never_reach_the_origin() {
    let rig = Rig::configured("server.trusted_proxies = []", "", Origin::new(|_| cached("")));
    let claims = "x-forwarded-host: evil.test\nx-forwarded-proto: https\nx-forwarded-port: 1\nx-forwarded-for: 9.9.9.9\n\
        forwarded: host=evil.test\nx-forwarded-prefix: /evil\nx_forwarded_host: evil.test\nx-original-url: /evil\n\
        x-rewrite-url: /evil\nproxy: evil.test\nx-real-ip: 9.9.9.9\nx-http-method-override: evil\nsurrogate-capability: evil";
    rig.get_with("/", claims);
    let seen = rig.origin.last();
    assert!(!format!("{seen:?}").contains("evil"), "{seen:?}");
    let told = [
        "x-forwarded-host",
        "x-forwarded-proto",
        "x-forwarded-port",
        "x-forwarded-for",
        "x-real-ip",
        "forwarded",
    ];
    let expected =
        ["site.test", "http", "80", "127.0.0.1", "127.0.0.1", "for=127.0.0.1;host=\"site.test\";proto=http"];
    assert_eq!(told.map(|name| seen.header(name)), expected);
}

#[test]
fn a_trusted_proxy_is_believed_only_as_far_as_configured() {
    let top = "server.trusted_proxies = ['127.0.0.0/8', '10.0.0.0/8']";
    let claims = "x-forwarded-for: 6.6.6.6, 203.0.113.9, 10.1.1.1\nx-forwarded-proto: https\nx-forwarded-host: shop.test";
    let echo = |request: &Message| {
        cached(
            ["x-real-ip", "x-forwarded-proto", "x-forwarded-host"].map(|name| request.header(name)).join(" "),
        )
    };
    let rig = Rig::configured(top, "", Origin::new(echo));
    assert_eq!(rig.get_with("/", claims).text(), "203.0.113.9 https site.test");
    assert_eq!(rig.origin.last().header("x-forwarded-for"), "6.6.6.6, 203.0.113.9, 10.1.1.1, 127.0.0.1");

    let rig = Rig::configured(
        &format!("{top}\nserver.trusted_headers = ['x-forwarded-host']"),
        "",
        Origin::new(echo),
    );
    assert_eq!(rig.get_with("/", claims).text(), "127.0.0.1 http shop.test");
    assert_eq!(rig.get("/").summary(), "MISS 127.0.0.1 http site.test", "what is passed on is in the key");
}

const RESERVED: &str = "SCRIPT_NAME Script-Name script.name PATH_INFO REMOTE_USER Remote-User REMOTE_ADDR HTTPS SERVER_NAME \
    REQUEST_URI HTTP_PROXY HTTP_HOST HTTP_X_FORWARDED_HOST wsgi.url_scheme X.Forwarded.Host X~Forwarded~For X_Real_IP \
    X.Request.Id Content_Length Transfer_Encoding Accept_Encoding If_None_Match Surrogate_Capability CF_Connecting_IP \
    X-Original-URI X.Original.URL X-Script-Name X-Scheme Front-End-Https Client-IP X-Client-IP SSL_CLIENT_S_DN \
    X-Middleware-Subrequest X-Invoke-Status X-Now-Route-Matches X-Matched-Path X-Sendfile-Type \
    X_Forwarded_A_Name_That_Is_Longer_Than_Any_That_We_Know";

#[test]
fn no_server_variable_or_alias_reaches_the_origin_and_other_headers_do() {
    let rig = Rig::answering(cached(""));
    let ordinary = "api_key x.trace X-Original-Filename X-Middleware-Prefetch CF-Connecting-IP Auth-Type";
    for line in ["/fetched", "POST /passed"] {
        let reserved = RESERVED.split_whitespace().map(|name| format!("{name}: evil"));
        let sent = reserved.chain(ordinary.split(' ').map(|name| format!("{name}: mine")));
        assert_eq!(rig.get_with(line, &sent.collect::<Vec<_>>().join("\n")).status, 200);
        let seen = rig.origin.seen().into_iter().find(|seen| line.ends_with(seen.target())).unwrap();
        assert!(!format!("{seen:?}").contains("evil"), "{seen:?}");
        for name in ordinary.split(' ') {
            assert_eq!(seen.header(&name.to_lowercase()), "mine", "{name}");
        }
    }
}

#[test]
fn a_server_variable_comes_only_from_the_settings_or_a_trusted_proxy() {
    let top = "server.trusted_proxies = '127.0.0.1'\nserver.trusted_headers = ['script_name', 'x-client-ip']";
    let echo = |request: &Message| cached(request.header("script_name") + &request.header("remote_user"));
    let rig = Rig::configured(top, "request_headers.set.REMOTE_USER = 'edge'", Origin::new(echo));
    let get = |headers| rig.get_with("/", headers).summary();
    assert_eq!(get("SCRIPT_NAME: /app\nREMOTE_USER: root\nx-client-ip: 10.0.0.1"), "MISS /appedge");
    assert_eq!(get("SCRIPT_NAME: /app\nx-client-ip: 10.0.0.2"), "HIT /appedge");
    assert_eq!(get(""), "MISS edge");
}

#[test]
fn an_alias_of_a_header_in_the_settings_does_not_get_past_them() {
    let site = "key_headers = ['x-plan', 'x-a', 'x_a']\nrequest_headers = { set.x-role = 'guest', remove = 'x-debug' }";
    let rig = Rig::with(site, |_| cached(""));
    rig.get_with("/", "x_plan: evil\nx.role: evil\nX_Debug: evil\nx_a: mine");
    let seen = rig.origin.last();
    assert!(!format!("{seen:?}").contains("evil"), "{seen:?}");
    assert_eq!(seen.header("x_a"), "mine");
    let rig = Rig::with("bypass_headers = 'x-preview'", |_| cached(""));
    assert_eq!(rig.get_with("/", "X_Preview: 1").cache(), "BYPASS");
}

#[test]
fn an_alias_of_a_header_in_vary_does_not_choose_the_page_for_others() {
    let rig = Rig::new(|request| {
        cached(request.header("x-theme") + &request.header("x_theme")).with("vary: X-Theme")
    });
    assert_eq!(rig.get_with("/", "x_theme: dark").text(), "dark");
    assert_eq!([rig.get("/").summary(), rig.get("/").summary()], ["MISS ", "HIT "]);
}

fn scheme_and_client(request: &Message) -> Script {
    cached(["x-forwarded-proto", "x-forwarded-host", "x-real-ip"].map(|name| request.header(name)).join(" "))
}

#[test]
fn a_proxy_on_this_machine_is_believed_about_the_scheme_and_nothing_else() {
    let rig = Rig::new(scheme_and_client);
    let claims = "x-forwarded-proto: https\nx-forwarded-for: 9.9.9.9\nx-forwarded-host: evil.test";
    assert_eq!(rig.get_with("/", claims).summary(), "MISS https site.test 127.0.0.1");
    assert_eq!(rig.get("/").summary(), "MISS http site.test 127.0.0.1");
    for (claim, scheme) in [
        ("forwarded: for=9.9.9.9;proto=https", "https"),
        ("x-forwarded-ssl: on", "https"),
        ("x-scheme: https", "https"),
        ("x-forwarded-ssl: off", "http"),
        ("x-forwarded-ssl: on\nx-forwarded-proto: http", "http"),
    ] {
        assert_eq!(
            rig.get_with("/", claim).summary(),
            format!("HIT {scheme} site.test 127.0.0.1"),
            "{claim}"
        );
    }
    let elsewhere =
        Rig::configured("server.trusted_proxies = '10.0.0.0/8'", "", Origin::new(scheme_and_client));
    assert_eq!(elsewhere.get_with("/", claims).text(), "http site.test 127.0.0.1");
}

/// Version 2, for the client 8.8.8.8.
fn proxy_header(extensions: &[u8]) -> Vec<u8> {
    let rest = [&[8, 8, 8, 8, 10, 0, 0, 9, 0, 1, 0, 80], extensions].concat();
    [&b"\r\n\r\n\0\r\nQUIT\n\x21\x11"[..], &(rest.len() as u16).to_be_bytes(), &rest].concat()
}

fn by_balancer(extensions: &[u8], request: &Request) -> Reply {
    Connection::raw(request.address, [proxy_header(extensions), request.bytes()].concat()).whole_reply()
}

#[test]
fn a_balancer_that_has_ended_tls_is_believed() {
    let rig = Rig::configured("server.proxy_protocol = ['127.0.0.0/24']", "", Origin::new(scheme_and_client));
    let request = rig.request("/").with("x-forwarded-proto: https");
    for (extensions, scheme) in [
        (&[0x20, 0, 5, 1, 0, 0, 0, 0][..], "https"),
        (&[4, 0, 1, 0, 0x20, 0, 5, 7, 0, 0, 0, 1], "https"),
        (&[0x20, 0, 5, 0, 0, 0, 0, 0], "http"),
        (&[], "http"),
        // Cut short, in each place where that can be.
        (&[0x20], "http"),
        (&[0x20, 0], "http"),
        (&[0x20, 0, 0], "http"),
        (&[0x20, 0, 2, 1, 0], "http"),
        (&[0x20, 0, 9, 1], "http"),
        (&[3, 0, 1, 1], "http"),
    ] {
        assert_eq!(
            by_balancer(extensions, &request).text(),
            format!("{scheme} site.test 8.8.8.8"),
            "{extensions:?}"
        );
    }
}

#[test]
fn a_balancer_that_connects_from_anywhere_makes_no_client_a_trusted_proxy() {
    for top in [
        "server.proxy_protocol = ['0.0.0.0/0', '::/0']",
        "server.proxy_protocol = true\nserver.trusted_proxies = '0.0.0.0/0'",
    ] {
        let site = "[[site.rule]]\npath = '/staff'\nallow = '10.0.0.0/8'";
        let rig = Rig::configured(top, site, Origin::new(scheme_and_client));
        let get = |path| by_balancer(&[], &rig.request(path).with("x-forwarded-for: 10.0.0.1"));
        assert_eq!((get("/").text(), get("/staff").status), ("http site.test 8.8.8.8".into(), 403), "{top}");
    }
}

#[test]
fn a_proxy_inside_allow_brings_no_outsider_in() {
    let site = "allow = ['127.0.0.1', '10.1.0.0/16', '203.0.113.9']\ndeny = '10.1.6.6'";
    let untrusted = Rig::with(site, |_| cached(""));
    let top = "server.trusted_proxies = ['127.0.0.1', '192.0.2.0/24']";
    let trusted = Rig::configured(top, site, Origin::new(|_| cached("")));
    for (headers, expected) in [
        ("", [200, 200]),
        ("x-forwarded-for: 10.1.0.1", [200, 200]),
        ("x-real-ip: 10.1.0.1", [200, 200]),
        ("x-forwarded-for: 8.8.8.8", [403, 403]),
        ("x-forwarded-for: 10.1.6.6", [403, 403]),
        ("x-forwarded-for: 10.1.0.1, 8.8.8.8", [403, 403]),
        ("x-forwarded-for: 8.8.8.8, 10.1.0.1", [403, 403]),
        ("x-forwarded-for: unknown", [403, 403]),
        ("x-real-ip: 8.8.8.8", [403, 403]),
        ("x-real-ip: 8.8.8.8\nx-forwarded-for: 10.1.0.1", [403, 403]),
        ("x-real-ip: 8.8.8.8\nconnection: x-real-ip", [403, 403]),
        ("forwarded: for=\"[2001:db8::1]:80\"", [403, 403]),
        ("forwarded: for=10.1.0.1;a=\", for=\"[2001:db8::1]\"", [403, 403]),
        ("cf-connecting-ip: 8.8.8.8", [403, 403]),
        ("fly-client-ip: 8.8.8.8", [403, 403]),
        ("x-envoy-external-address: 8.8.8.8", [403, 403]),
        ("x-original-forwarded-for: 8.8.8.8\nx-forwarded-for: 10.1.0.1", [403, 403]),
        // It is forwarded, and for whom is not said.
        ("x-forwarded-proto: https", [403, 403]),
        // By way of a trusted CDN, and from a desk behind an office's gateway.
        ("x-forwarded-for: 10.1.0.1, 192.0.2.7\nx-real-ip: 192.0.2.7", [403, 200]),
        ("x-forwarded-for: 192.168.0.5, 203.0.113.9", [403, 200]),
    ] {
        assert_eq!(
            [&untrusted, &trusted].map(|rig| rig.get_with("/", headers).status),
            expected,
            "{headers}"
        );
    }
}

#[test]
fn nor_does_it_let_one_purge() {
    let rig =
        Rig::with("[[compat]]\ndialect = 'varnish'\nlisten = '127.0.0.1:0'\nallow = '127.0.0.1'", |_| ok(""));
    let purge = |header| Request::new(rig.edge.compat_addresses()[0], "PURGE /").with(header).send().status;
    assert_eq!(["", "x-forwarded-for: 127.0.0.1", "x-forwarded-for: 8.8.8.8"].map(purge), [200, 200, 403]);
}

#[test]
fn a_guard_sees_the_addresses_that_request_headers_removes() {
    let rig = Rig::with("allow = '127.0.0.1'\nrequest_headers.remove = 'x-forwarded-for'", |_| cached(""));
    assert_eq!(["", "x-forwarded-for: 8.8.8.8"].map(|headers| rig.get_with("/", headers).status), [200, 403]);
}

#[test]
fn a_proxy_brings_nobody_past_a_rule_that_refuses_by_address() {
    for refusal in ["respond.status = 403", "allow = '10.9.9.9'"] {
        for condition in ["unless.client = ['127.0.0.1', '10.1.0.0/16']", "when.client = '8.8.0.0/16'"] {
            let rig = Rig::with(&format!("[[site.rule]]\n{condition}\n{refusal}"), |_| cached(""));
            let headers = ["", "x-forwarded-for: 10.1.0.1", "x-forwarded-for: 8.8.8.8", "x-real-ip: 8.8.8.8"];
            let statuses = headers.map(|headers| rig.get_with("/", headers).status);
            assert_eq!(statuses, [200, 200, 403, 403], "{condition} {refusal}");
        }
    }
}

#[test]
fn a_proxy_brings_nobody_into_a_rule_that_spares_its_own_address_a_refusal() {
    let rules = "[[site.rule]]\npath = '/admin'\nwhen.client = '127.0.0.1'\nbypass = true\n\
        [[site.rule]]\npath = '/admin'\nrespond.status = 403";
    let rig = Rig::with(rules, |_| cached(""));
    let outsider = "x-forwarded-for: 8.8.8.8";
    let requests = [("/admin", ""), ("/admin", outsider), ("/", outsider)];
    assert_eq!(requests.map(|(path, headers)| rig.get_with(path, headers).status), [200, 403, 200]);
}

#[test]
fn any_trusted_header_that_gives_an_address_names_the_client() {
    for name in ["x-real-ip", "cf-connecting-ip"] {
        let top = format!("server.trusted_proxies = '127.0.0.1'\nserver.trusted_headers = '{name}'");
        let rig = Rig::configured(
            &top,
            "allow = '10.1.0.0/16'",
            Origin::new(|request| ok(request.header("x-real-ip"))),
        );
        assert_eq!(rig.get_with("/", &format!("{name}: 10.1.0.1")).text(), "10.1.0.1");
        assert_eq!(rig.get_with("/", &format!("{name}: 8.8.8.8")).status, 403);
        assert_eq!(rig.get_with("/", "x-forwarded-for: 10.1.0.1").status, 403);
    }
}
