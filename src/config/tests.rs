use std::time::Duration;

use super::*;

const SITE: &str = "[[site]]\norigins = ['127.0.0.1:3000']\n";

#[test]
fn a_mistake_names_its_line_its_key_and_what_would_be_right() {
    for (rest, line, expected) in [
        ("default_tll = 5", 3, "unknown key `site.default_tll`; did you mean `default_ttl`?"),
        ("[Server]", 3, "unknown key `Server`; did you mean `server`?"),
        ("[log]\nlevel = 1", 4, "unknown key `log.level`; the keys here are access"),
        ("[[site]]\norgins = 'a'", 4, "did you mean `origins`?"),
        (
            "[[site]]\nhosts = 'a.test'",
            3,
            "`site.origins`: is missing; write origins = [\"http://127.0.0.1:3000\"]",
        ),
        ("[[site]]\nname = 'b'\norigins = 'b'", 3, "`site.hosts`: only one site may serve any host"),
        (
            "hosts = 'a.test'\n[[site]]\nname = 'b'\norigins = 'b'\nhosts = 'A.test'",
            7,
            "a.test already belongs to the site",
        ),
        ("hosts = [\n'a.test',\n'https://b.test']", 5, "without scheme or port"),
        ("ttl = 'soon'", 3, "`site.ttl`: \"soon\" is not a duration; write \"90s\""),
        ("ttl = -5", 3, "is not a duration"),
        ("ttl = 5m", 3, "`ttl`: "),
        ("compress = 'maybe'", 3, "is not one of true, false"),
        ("ttl = [1]", 3, "expected a single value, found array"),
        (
            "ttl = { env = 'SELVEDGE_TEST_UNSET' }",
            3,
            "the environment variable SELVEDGE_TEST_UNSET is not set",
        ),
        ("[[site.rule]]\nttl = 5", 3, "`site.rule.path`: is missing"),
        ("[[site.rule]]\npath = 'api/*'", 4, "start it with / or *"),
        ("[[site.rule]]\npath = '/*/a/*'\nredirect = '/b/*'", 5, "whose only * is at the end"),
        ("respond = 'ok'", 3, "expected one table of keys"),
        ("respond = { status = 100 }", 3, "from 200 to 599"),
        ("respond = { status = 204, body = 'a' }", 3, "has no body"),
        ("respond = { status = 301 }", 3, "write redirect = "),
        ("respond = { headers = { Content-Length = 1 } }", 3, "frames the message"),
        ("redirect = '/a'\nrespond = {}", 4, "keep one of them"),
        ("error_pages = { 200 = 'a' }", 3, "is not a status from 400 to 599"),
        ("error_pages = { 50x = 'a' }", 3, "or a class, such as \"5xx\""),
        ("error_pages = { 404 = 'gone.html' }", 3, "write { file = \"gone.html\" }"),
        (
            "error_pages = { 404 = { file = 'gone.html' } }",
            3,
            "`site.error_pages.404`: cannot read gone.html",
        ),
        ("replace_origin_errors = true", 3, "has no page to show"),
        ("rewrite = 'bucket/*'", 3, "is not a path such as"),
        ("rewrite = '/a/*?b'", 3, "has a * and a query"),
        ("[[site.rule]]\npath = '/a*'\nrewrite = '/b/*'", 5, "needs a `path` that ends in /*"),
        ("index = 'index.html index.php'", 3, "is not the name of one file"),
        ("s3 = { region = 'a', access_key = 'a' }", 3, "`site.s3.secret_key`: is missing; write"),
        ("status_ttl = { 429 = 5 }", 3, "is never stored"),
        ("[[site.rule]]\npath = '/'\norigins = 'http://unix:/run/a.sock:'", 5, "write \"unix:/run/a.sock\""),
        ("[server]\nlisten = 'unix:'", 4, "needs a path"),
        ("[server]\nproxy_protocol = true", 4, "is believed only from `trusted_proxies`"),
        ("basic_auth = 'ada:a'", 3, "is a file's path, not a login"),
        ("[[site.rule]]\npath = '/a'\nbasic_auth = false", 3, "lifts nothing"),
        ("error_pages = 'down.html'", 3, "; write error_pages = {"),
        ("s3.bucket = 'a'", 3, "the bucket in rewrite = "),
        (
            "rewrite = '/b/a*'\ns3 = { region = 'a', access_key = 'a', secret_key = 'a' }",
            3,
            "write \"/b/a/*\"",
        ),
        (
            "rewrite = '/b/a/'\ns3 = { region = 'a', access_key = 'a', secret_key = 'a' }",
            3,
            "write \"/b/a/*\"",
        ),
        ("allow = []", 3, "leave it out to allow everyone"),
        ("allow = '10.0.0.*'", 3, "is not an address or network"),
        ("allow = '10.0.0.0/8'\ndeny = '0.0.0.0/0'", 4, "`allow` alone already refuses everyone else"),
        ("basic_auth = 'gone'", 3, "make it with `htpasswd -B -c FILE NAME`"),
        ("request_headers.set.Host = 'a'", 3, "Host is set with `origin_host`"),
        ("[cache]\nmemory = 256", 4, "`cache.memory`: \"256\" is 256 bytes; the least is 64.0 KiB"),
        ("[admin]\nlisten = ':8081'", 4, "would let anyone purge"),
        (
            "[tls]\nlisten = 443\ncerts = [{ cert = 'gone.pem', key = 'k' }]",
            5,
            "`tls.certs.cert`: cannot read gone.pem",
        ),
        ("[tls]\nlisten = 443", 3, "`tls.certs`: is missing"),
    ] {
        let message = Config::from_toml(&format!("{SITE}{rest}")).unwrap_err().to_string();
        assert!(
            message.starts_with(&format!("configuration:{line}: ")) && message.contains(expected),
            "{message}"
        );
    }
}

#[test]
fn no_message_quotes_a_secret() {
    for line in ["token = hunter2", "token = 'hunter2", "token = \"hunter2\\u0000\"", "tokn = 'hunter2'"] {
        let message = Config::from_toml(&format!("{SITE}[admin]\n{line}")).unwrap_err().to_string();
        assert!(message.starts_with("configuration:4: ") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn sizes_durations_and_addresses_are_read_as_people_type_them() {
    assert_eq!(
        ["256MiB", "256 MB", "1g", "1.5 gib", "4096"].map(|text| values::size(text).unwrap()),
        [256 << 20, 256_000_000, 1_000_000_000, 3 << 29, 4096]
    );
    assert_eq!(
        ["90s", "5 min", "90", "1h 30m", "5M", "2 Days"]
            .map(|text| values::duration(text).unwrap().as_secs()),
        [90, 300, 90, 5400, 300, 172_800]
    );
    assert_eq!(
        ["80", ":80", "localhost:80", "[::]:80"].map(|text| values::address(text).unwrap().to_string()),
        ["127.0.0.1:80", "0.0.0.0:80", "127.0.0.1:80", "[::]:80"]
    );
    let origins = ["web:3000", "HTTPS://Web/", "web:443", "[::1]:81"]
        .map(|text| OriginUrl::parse(text).unwrap().to_string());
    assert_eq!(origins, ["http://web:3000", "https://web", "https://web", "http://[::1]:81"]);
    assert!(
        ["3000", "ftp://web", "web:http", "web:99999", "", "web/?a"]
            .iter()
            .all(|text| OriginUrl::parse(text).is_err())
    );
}

#[test]
fn a_file_saved_on_windows_reads_like_a_clean_one() {
    let text = format!("\u{feff}# café\n\n{SITE}ttl = 5\n").replace('\n', "\r\n");
    assert_eq!(Config::from_toml(&text).unwrap().sites.routes[0].lifetimes.ttl, Some(Duration::from_secs(5)));
}

#[test]
fn keys_change_only_with_the_settings_that_shape_them() {
    let fingerprint =
        |rest: &str| Config::from_toml(&format!("{SITE}{rest}")).unwrap().sites.routes[0].fingerprint;
    for same in ["ttl = 5", "compress = true", "response_headers.set.a = 'b'", "max_fetches = 1"] {
        assert_eq!(fingerprint(same), fingerprint(""), "{same}");
    }
    for different in [
        "key_headers = 'a'",
        "strip_cookies = '*'",
        "origin_host = 'a'",
        "tags = 'a'",
        "rewrite = '/a/*'",
        "index = 'a'",
        "request_headers.set.a = 'b'",
    ] {
        assert_ne!(fingerprint(different), fingerprint(""), "{different}");
    }
}

#[test]
fn the_manual_names_every_key() {
    let manual = [include_str!("../../docs/configuration.md"), include_str!("../../docs/limits.md")].concat();
    // Tables are read even when they are absent, so only those in lists need to be here.
    let text = format!(
        "{SITE}[[site.rule]]\npath = '/'\nredirect.to = '/a'
        [[webhook]]\nname = 'a'\nprovider = 'token'\nsecret = 'a'\n[[compat]]\ndialect = 'fastly'\nlisten = 1\ntoken = 'a'"
    );
    let files = Files::read(SourceFile::inline(text)).unwrap();
    Config::read(&files, None, Overrides::default()).unwrap();
    let keys = files.main.known_keys.take();
    let is_named = |key: &&String| {
        let last = key.rsplit('.').next().unwrap();
        [format!("`{last}`"), format!("`{key}`"), format!("[{key}]"), format!("{last} = ")]
            .iter()
            .any(|form| manual.contains(form))
    };
    assert!(keys.len() > 100);
    assert_eq!(keys.iter().filter(|key| !is_named(key)).collect::<Vec<_>>(), [""; 0]);
}
