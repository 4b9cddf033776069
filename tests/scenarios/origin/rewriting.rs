//! `rewrite`, `index`, `status_ttl` and `s3`. A real bucket checks the signatures in tests/external.

use serde_json::json;

use crate::support::*;

const S3: &str = "s3 = { region = 'eu-west-1', access_key = 'AKID', secret_key = 'hunter2' }\n";

fn echo(request: &Message) -> Script {
    cached(request.target())
}

#[test]
fn the_origin_is_asked_for_the_rewritten_path_and_purges_use_the_visitors() {
    let site = "rewrite = '/site/*'\nindex = 'index.html'
        [[site.rule]]\npath = '/assets/*'\nttl = 5
        [[site.rule]]\npath = ['/d/*', '/docs/*']\nrewrite = '/manual/*'
        [[site.rule]]\npath = '/app*'\nrewrite = '/shell.html'
        [[site.rule]]\npath = '/api/*'\norigins = 'ORIGIN'
        [[site.rule]]\npath = '/secret/index.html'\ndeny = '127.0.0.1'";
    let rig = Rig::with(site, echo);
    for (sent, asked) in [
        ("/", "/site/index.html"),
        ("/a%2Fb/?q=/", "/site/a%2Fb/index.html?q=/"),
        ("/assets/a.css", "/site/assets/a.css"),
        ("/docs/a", "/manual/a"),
        ("POST /d/a", "/manual/a"),
        ("/app/a/b", "/shell.html"),
        ("/api/", "/api/"),
    ] {
        assert_eq!(rig.get(sent).text(), asked);
    }
    assert_eq!(rig.get("/secret/").status, 403);
    for path in ["/../a", "/docs/%2e%2e/a", "/docs/..%2Fa", "/docs/..;/a", "/a\\..\\..\\b", "/%252e%252e/a"] {
        assert_eq!((rig.get(path).status, rig.get(path).detail()), (400, "outside-prefix".into()), "{path}");
    }
    rig.purge(json!({ "urls": ["/manual/a"] }));
    rig.purge(json!({ "urls": ["/"] }));
    assert_eq!([rig.get("/docs/a").cache(), rig.get("/").cache()], ["HIT", "MISS"]);
    let explained = rig.admin("POST /explain").body(r#"{"url": "/docs/"}"#).send().json();
    assert_eq!(
        explained["steps"],
        json!(["By `rewrite`, `index`, the origin is asked for /manual/index.html"])
    );
}

#[test]
fn a_redirect_under_the_rewritten_prefix_names_the_visitors_path() {
    let site = "rewrite = '/site/*'\n[[site.rule]]\npath = '/app/*'\nrewrite = '/*'";
    let rig = Rig::with(site, |request| status(302).with(&format!("location: {}", request.header("x-to"))));
    for (path, written, expected) in [
        ("/a", "/site/a/", "/a/"),
        ("/a", "http://site.test/site/a/?b", "http://site.test/a/?b"),
        ("/a", "/site//evil.test", "/evil.test"),
        ("/a", "/elsewhere", "/elsewhere"),
        ("/app/a", "/login", "/app/login"),
        ("/app/a", "/app/login", "/app/login"),
        ("/app/a", "//other.test/login", "//other.test/login"),
        ("/app/a", "http://site.test.example/login", "http://site.test.example/login"),
    ] {
        assert_eq!(rig.get_with(path, &format!("x-to: {written}")).header("location"), expected);
    }
}

#[test]
fn status_ttl_gives_a_lifetime_only_where_the_origin_gives_none() {
    let site = "status_ttl = { 301 = '1d', 404 = '10m', 4xx = 7 }\n[[site.rule]]\npath = '*/capped'\nmax_404_ttl = 30";
    let rig = Rig::with(site, |request| {
        let script = status(request.target()[1..4].parse().unwrap());
        match &request.target()[4..] {
            "/given" => script.with("cache-control: max-age=3"),
            "/private" => script.with("cache-control: private"),
            _ => script,
        }
    });
    for (path, expected) in [
        ("/301", "hit; ttl=86400"),
        ("/404", "hit; ttl=600"),
        ("/403", "hit; ttl=7"),
        ("/404/capped", "hit; ttl=30"),
        ("/301/given", "hit; ttl=3"),
        ("/301/private", "detail=private"),
        ("/302", "detail=status"),
        ("/429", "detail=status"),
    ] {
        rig.get(path);
        let again = rig.get(path).cache_status();
        assert!(again.ends_with(expected), "{path}: {again}");
    }
}

#[test]
fn the_signature_is_lent_only_to_reading_an_object_under_the_prefix() {
    let site =
        format!("{S3}rewrite = '/bucket/site/*'\nrequest_headers.set.x-amz-request-payer = 'requester'");
    let rig = Rig::with(&site, echo);
    let sent =
        "x-amz-copy-source: /other\nx-http-method-override: DELETE\ncookie: a=1\nauthorization: Bearer a";
    assert_eq!(rig.get_with("/a+b%20(1).txt?acl", sent).summary(), "MISS /bucket/site/a%2Bb%20%281%29.txt");
    let asked = rig.origin.last();
    assert!(["x-amz-copy-source", "x-http-method-override", "cookie"].iter().all(|name| !asked.has(name)));
    assert_eq!(asked.header("host"), rig.origin.address.to_string());
    assert!(
        asked
            .header("authorization")
            .contains("SignedHeaders=host;x-amz-content-sha256;x-amz-date;x-amz-request-payer,")
    );
    assert_eq!(rig.get_with("/a+b%20(1).txt?acl", sent).cache(), "HIT");

    for method in ["PUT", "POST", "DELETE", "OPTIONS"] {
        let refused = rig.request(&format!("{method} /a")).body("x").send();
        assert_eq!((refused.status, refused.header("allow")), (405, "GET, HEAD".into()));
    }
    for path in ["/", "/?list-type=2", "/a/", "/a%2F", "/.", "/a//b", "/%00", "/%ff"] {
        assert_eq!((rig.get(path).status, rig.get(path).detail()), (404, "no-object".into()), "{path}");
    }
    assert_eq!(rig.origin.count(), 1);
}

#[test]
fn a_buckets_error_shows_its_code_and_not_our_key() {
    let error = "<Error><Code>AccessDenied</Code><AWSAccessKeyId>AKID</AWSAccessKeyId></Error>";
    let rig = Rig::with(S3, move |_| status(403).then(error).with("content-type: application/xml"));
    assert_eq!(rig.get("/a").text(), "403 Forbidden\nThe bucket answered AccessDenied.\n");

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Rig::toml("", S3).replace("ORIGIN", "a:1")).unwrap();
    let (code, printed) = run(selvedge(&["check", "--print"]).arg(file.path()));
    assert!(
        code == 0
            && printed.contains("eu-west-1")
            && !printed.contains("AKID")
            && !printed.contains("hunter2")
    );
}

fn bucket_error(number: u16, code: &str) -> Script {
    status(number).then(format!("<Error><Code>{code}</Code><AWSAccessKeyId>AKID</AWSAccessKeyId></Error>"))
}

#[test]
fn a_buckets_error_about_our_keys_clock_or_region_is_a_failure_of_the_origin() {
    for (number, code) in [
        (400, "ExpiredToken"),
        (403, "InvalidAccessKeyId"),
        (403, "SignatureDoesNotMatch"),
        (403, "RequestTimeTooSkewed"),
        (400, "AuthorizationHeaderMalformed"),
        (301, "PermanentRedirect"),
        (307, "TemporaryRedirect"),
        (401, "Unauthorized"),
        (403, "UserSuspended"),
    ] {
        let rig = Rig::with(&format!("{S3}status_ttl = {{ 301 = '1h', 4xx = '1h' }}"), |_| cached("object"));
        rig.get("/old");
        rig.advance(61);
        rig.origin.answer(bucket_error(number, code));
        assert_eq!(rig.get("/old").summary(), "STALE object", "{code}");
        assert_eq!(rig.get("/new").status, 502, "{code}");
        rig.origin.answer(cached("object"));
        assert_eq!(rig.get("/new").summary(), "MISS object", "{code}");
    }
}

#[test]
fn a_head_learns_whose_fault_a_buckets_error_is() {
    let rig = Rig::with(&format!("{S3}bypass = true"), |request| bucket_error(403, &request.target()[1..]));
    assert_eq!(
        ["HEAD /AccessDenied", "HEAD /InvalidAccessKeyId"].map(|line| rig.get(line).status),
        [403, 502]
    );
    assert_eq!(
        rig.origin.seen().iter().map(Message::method).collect::<Vec<_>>(),
        ["HEAD", "GET", "HEAD", "GET"]
    );
}

#[test]
fn a_buckets_error_about_our_keys_is_logged_without_them() {
    let origin = Origin::new(|_| bucket_error(400, "ExpiredToken"));
    let edge = Upgradable::configured("", S3, &origin);
    assert_eq!(edge.get("/a").status, 502);
    until("it is logged", || edge.process.output().contains("answered ExpiredToken; check the keys"));
    assert!(!edge.process.output().contains("AKID"));
}

#[test]
fn a_bucket_on_a_unix_socket_is_asked_with_a_signature() {
    use std::io::Write;
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("bucket.sock");
    let bucket = std::os::unix::net::UnixListener::bind(&path).unwrap();
    let rig = Rig::configured("", &format!("origins = 'unix:{}'\n{S3}", path.display()), Origin::new(echo));
    let serving = std::thread::spawn(move || {
        let mut stream = std::io::BufReader::new(bucket.accept().unwrap().0);
        let request = Message::read_head(&mut stream).unwrap();
        stream.get_mut().write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok").unwrap();
        request.header("authorization")
    });
    assert_eq!(rig.get("/a").text(), "ok");
    assert!(serving.join().unwrap().starts_with("AWS4-HMAC-SHA256 Credential=AKID/"));
}

#[test]
fn an_unsafe_request_removes_the_visitors_urls_of_what_it_changed() {
    let site = "index = 'index.html'\n[[site.rule]]\npath = ['/api/*', '/alias/*']\nrewrite = '/v2/*'";
    let rig = Rig::with(site, |request| match request.method() {
        "GET" => echo(request),
        _ => status(303).with(&request.text()),
    });
    for (line, answered, changed) in [
        ("POST /api/items", "location: /v2/items/7", "/api/items/7"),
        ("POST /api/items", "content-location: http://site.test/v2/items/7", "/alias/items/7"),
        ("POST /form", "location: /v2/items/7", "/api/items/7"),
        ("POST /api/items", "x-cache-invalidate: /v2/items/*", "/api/items/7"),
        ("PUT /api/docs/index.html", "", "/api/docs/"),
        ("PUT /api/b%C3%BCcher", "", "/api/b%c3%bccher"),
    ] {
        rig.get(changed);
        rig.get("/api/other");
        rig.request(line).body(answered).send();
        assert_eq!(
            [rig.get(changed).cache(), rig.get("/api/other").cache()],
            ["MISS", "HIT"],
            "{line} {answered}"
        );
    }
}

#[test]
fn each_url_in_a_response_is_mapped_once_on_a_miss_and_on_a_hit() {
    let site = "key_headers = ['x-to']\n[[site.rule]]\npath = '/charts/*'\nrewrite = '/*'\n[[site.rule]]\npath = '/api/*'\nrewrite = '/v2/*'";
    let rig = Rig::with(site, |request| {
        status(301).with("cache-control: max-age=60").with(&request.header("x-to"))
    });
    for (path, name, written, expected) in [
        ("/charts/a", "location", "/charts", "/charts"),
        ("/charts/a", "location", "/charts?b", "/charts?b"),
        ("/charts/a", "location", "/chartsmith", "/charts/chartsmith"),
        ("/charts/a", "location", "http://site.test", "http://site.test/charts/"),
        ("/api/a", "location", "/v2", "/api"),
        ("/api/a", "content-location", "/v2/v2/a", "/api/v2/a"),
        ("/api/a", "refresh", "5; url=/v2/next", "5; url=/api/next"),
        ("/charts/a", "set-cookie", "path=/x; PATH=/x; Secure", "path=/x; PATH=/charts/x; Secure"),
        ("/charts/a", "set-cookie", "a=1; Path=/charts", "a=1; Path=/charts"),
        ("/charts/a", "set-cookie", "__Host-a=1; Path=/", "__Host-a=1; Path=/"),
        ("/api/a", "set-cookie", "a=1; Path=/v2", "a=1; Path=/api"),
    ] {
        let replies = [0, 1].map(|_| rig.get_with(path, &format!("x-to: {name}: {written}")));
        assert_eq!(replies[1].cache() == "HIT", name != "set-cookie");
        assert_eq!(replies.map(|reply| reply.header(name)), [expected; 2], "{written}");
    }
}

#[test]
fn a_destination_is_rewritten_as_its_path_would_be_and_cannot_leave_the_prefix() {
    let site = "origins = 'elsewhere.test'\n[[site.rule]]\npath = '/dav/*'\norigins = 'ORIGIN'\nrewrite = '/files/*'\norigin_host = 'inner.test'";
    let rig = Rig::with(site, |request| ok(request.header("destination")));
    let moved = |destination: &str| rig.get_with("MOVE /dav/a", &format!("destination: {destination}"));
    assert_eq!(moved("/dav/b").text(), "/files/b");
    assert_eq!(moved("http://site.test/dav/b%20c").text(), "http://inner.test/files/b%20c");
    for outside in ["/secret", "/dav/../secret", "http://other.test/dav/b"] {
        assert_eq!(moved(outside).detail(), "outside-prefix", "{outside}");
    }
}

#[test]
fn a_rule_matches_a_path_however_its_escapes_are_written() {
    let site = "[[site.rule]]\npath = '/bücher'\nrespond = { status = 410 }
        [[site.rule]]\npath = '/caf%c3%a9/*'\nrewrite = '/cafe/*'
        [[site.rule]]\npath = '/été/*'\nredirect = '/summer/*'
        [[site.rule]]\npath = '/privé'\nbypass = true";
    let rig = Rig::with(site, echo);
    for path in ["/b%C3%BCcher", "/b%c3%bccher", "/bücher"] {
        assert_eq!(rig.get(path).status, 410, "{path}");
    }
    assert_eq!(
        ["/caf%C3%A9/%c3%a9", "/caf%c3%a9/%c3%a9"].map(|path| rig.get(path).text()),
        ["/cafe/%c3%a9"; 2]
    );
    assert_eq!(rig.get("/%c3%a9t%c3%a9/a").header("location"), "/summer/a");
    assert_eq!(rig.get("/priv%c3%a9").detail(), "bypass-rule");
}

#[test]
fn a_url_is_mapped_however_its_host_or_its_refresh_is_written() {
    let site = "[[site.rule]]\npath = '/api/*'\nrewrite = '/v2/*'";
    let rig = Rig::with(site, |request| status(303).with(&request.text()));
    for (name, written) in [
        ("location", "http://site.test:80/v2/a"),
        ("location", "http://SITE.test/v2/a"),
        ("location", "https://site.test:443/v2/a"),
        ("refresh", "0; url='/v2/a'"),
        ("refresh", "0.5 , URL = /v2/a"),
        ("refresh", "0;/v2/a"),
    ] {
        let reply = rig.request("POST /api/x").body(format!("{name}: {written}")).send();
        assert!(reply.header(name).trim_end_matches('\'').ends_with("/api/a"), "{written}");
    }
    let other = "http://site.test.example/v2/a";
    assert_eq!(
        rig.request("POST /api/x").body(format!("location: {other}")).send().header("location"),
        other
    );
}
