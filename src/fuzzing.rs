//! What the fuzz targets run: the parsers that we wrote, on any bytes. `cargo test` runs the same
//! on everything in `fuzz/seeds`, which is where a finding is kept.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};

use crate::admin::pattern;
use crate::admin::tools::sitemap;
use crate::clock::Time;
use crate::config::{Config, Glob, OriginUrl, Root, Template, values};
use crate::inspect::{esi, found, graphql};
use crate::memory::Budget;
use crate::policy::cache::storability::Candidate;
use crate::policy::cache::update;
use crate::policy::cache::vary::Variant;
use crate::policy::forward::forwarding::{Asking, Forwarding};
use crate::policy::forward::{location, redirect};
use crate::policy::headers::conditional::Validators;
use crate::policy::headers::range::{self, Selection};
use crate::policy::headers::{fields, tags};
use crate::policy::request::try_files::{self, Answer, Entry, Target};
use crate::policy::{Arrival, Request, Routed};
use crate::purge::{Ledger, Purge};
use crate::store::Head;

pub use crate::origin::transport::client::http1::fuzzing::origin_response;
pub use crate::origin::transport::fastcgi::fuzzing::fastcgi;
pub use crate::server::fuzzing::{http3_frames, request_line};

static CONFIG: LazyLock<Config> = LazyLock::new(|| {
    let text =
        "server = { trusted_proxies = '127.0.0.1', trusted_headers = ['x-forwarded-for', 'forwarded'] }
        [[site]]\norigins = 'origin.test'\nstrip_query = 'utm_*'\nsort_query = true\nstrip_cookies = 'a*'
        key_cookies = 'keyed'\nbypass_cookies = 'sid'\nhonor_client_no_cache = true\nttl_jitter = 0.5
        [[site.rule]]\npath = '/old/*'\nredirect = '/*'\n[[site.rule]]\npath = '*.css'\nttl = 5
        [[site.rule]]\npath_regex = '^/go(.*)-(.*)$'\nredirect = '$2$1'
        [[site.rule]]\nwhen = [{ cookie = { 'b*' = '1' } }, { query = { q = { regex = 'a+' } } }]\nlanguages = ['en', 'de']
        [[site.rule]]\npath_regex = '^/a/(x|y)'\nunless = { client = '10.0.0.0/8' }\ndeny = '192.0.2.9'
        [[site.rule]]\npath = '/read/*'\ntrack_links = true\ngraphql = true\nfind_tags = '{$..id}'";
    Config::from_toml(text).expect("a valid configuration")
});

/// A target on the first line, then header lines.
pub fn request(input: &[u8]) {
    let (target, headers) = split(input);
    let Some(request) = canonical(target, headers) else { return };
    let route = &CONFIG.sites.routes[request.route];
    let edge = HeaderValue::from_static("edge");
    let forwarding = Forwarding {
        request: &request,
        route,
        server: &CONFIG.server,
        edge: &edge,
        known: None,
        trace: None,
    };
    let sent = forwarding.headers_for_cache(Asking::default()).to_map();
    assert_eq!(sent[header::HOST], request.host.as_str());
    assert!(request.target.as_str().starts_with('/'));
    if let Some(Ok(location)) = route.redirect().map(|settings| redirect::by_rule(&request, route, settings))
    {
        assert!(!matches!(location.as_bytes(), [b'/', b'/' | b'\\', ..]));
    }
    location::restore_query(&request, route, &CONFIG.sites, &mut request.headers.clone());
    let validators = Validators::of(&request.headers);
    std::hint::black_box((
        validators.not_modified(&request.headers),
        validators.range_applies(&request.headers),
    ));
    if let Some(Selection::Part(part)) =
        request.headers.get(header::RANGE).map(|value| range::select(value.as_bytes(), 100))
    {
        assert!(part.start < part.end && part.end <= 100);
    }
}

/// A target on the first line, then the response's header lines.
pub fn response(input: &[u8]) {
    let (target, headers) = split(input);
    let Some(request) =
        canonical(target, HeaderMap::from_iter([(header::HOST, HeaderValue::from_static("site.test"))]))
    else {
        return;
    };
    let route = &CONFIG.sites.routes[request.route];
    let now = Time(1_700_000_000_000);
    let candidate = Candidate {
        request: &request,
        route,
        status: StatusCode::OK,
        headers: &headers,
        requested: now,
        received: now,
        skew: Default::default(),
        draw: 0.5,
    };
    if let Ok(storable) = candidate.assess() {
        assert!(!headers.contains_key(header::SET_COOKIE) || storable.withheld.contains(&header::SET_COOKIE));
        assert!(Variant::matches(Variant::of(&request, route, &headers, false).as_deref(), &request, route));
        std::hint::black_box(storable.terms.as_stored(None).ttl(now));
    }
    let tags = tags::Tags::of(&headers, &[], b"");
    let head = Head::new("site.test", request.target.as_str(), &tags.0, &headers, &Budget::new(0, 0));
    assert!(head.to_map() == headers && head.tags() == tags.0);
    assert!(update::confirms(&headers, &headers));
    std::hint::black_box(range::content_range(&headers));
}

/// What senders and operators write: purges, patterns, templates, sitemaps and single values.
pub fn senders(input: &[u8]) {
    std::hint::black_box(sitemap::parse(input).is_ok());
    let Ok(text) = str::from_utf8(input) else { return };
    if let Some((selection, _)) =
        serde_json::from_str::<Purge>(text).ok().and_then(|purge| purge.resolve(&CONFIG.sites).ok())
    {
        assert_eq!(Ledger::new(1000).apply(&selection, Time(0)), 1);
    }
    assert!(pattern::literals(text).unwrap_or_default().iter().all(|literal| !literal.is_empty()));
    std::hint::black_box((
        pattern::place(text).is_ok(),
        values::duration(text).is_ok(),
        values::size(text).is_ok(),
    ));
    if let Ok(origin) = OriginUrl::parse(text) {
        assert_eq!(OriginUrl::parse(&origin.to_string()), Ok(origin));
    }
    // The JSONPath crate takes exponential time over nested brackets, which only an operator can write.
    if let Some(template) =
        (text.matches(['[', '(']).count() < 6).then(|| Template::parse(text).ok()).flatten()
    {
        std::hint::black_box(
            template.expand(&serde_json::json!({ "tags": ["a", 1], "b": { "a": "/c" } })).is_ok(),
        );
    }
}

/// A body: as a template, a GraphQL request and each kind of document that is read for tags.
pub fn bodies(input: &[u8]) {
    let headers = |name, value| HeaderMap::from_iter([(name, HeaderValue::from_static(value))]);
    let request = canonical(b"/read/page", headers(header::HOST, "site.test")).expect("a valid request");
    if let Some(template) = esi::Template::parse(input, Into::into) {
        let is_within_text =
            |node: &esi::Node| !matches!(node, esi::Node::Text(range) if range.end > template.text.len());
        assert!(template.text.len() < input.len() && template.nodes.iter().all(is_within_text));
        for source in template.includes().into_iter().flat_map(|include| &include.sources) {
            if let Some(fragment) = esi::fragment_request(&request, source, &request.headers, &CONFIG) {
                assert!(
                    fragment.host.as_str() == "site.test"
                        && !fragment.target.path().starts_with(location::OWN_PATHS)
                );
            }
        }
    }
    for kind in
        ["text/html", "application/xml", "application/feed+json", "application/json", "application/graphql"]
    {
        let headers = headers(header::CONTENT_TYPE, kind);
        let document =
            found::Document { request: &request, sites: &CONFIG.sites, headers: &headers, body: input };
        let budget = Budget::new(64 << 20, 64 << 20);
        assert!(
            document.tags(b"own", &budget).is_ok_and(|tags| tags::of_head(&tags.0).starts_with(b"own"))
                || document.tags(b"", &budget).is_err()
        );
        std::hint::black_box(graphql::of_body(&headers, None, input, &|_| None));
    }
    let json = headers(header::CONTENT_TYPE, "application/json");
    std::hint::black_box(graphql::of_body(&json, Some(&String::from_utf8_lossy(input)), b"{}", &|_| None));
}

/// The input is a request's path. Every name exists on its disk, and the last is a file.
pub fn file_path(input: &[u8]) {
    let Ok(target) = http::uri::PathAndQuery::try_from(input) else { return };
    let mut root = Root::default();
    root.php_fpm.extend(OriginUrl::of_php_fpm("9000", "".as_ref()));
    root.subsite_paths.push(Glob::new("/admin/*"));
    let look = |path: &[u8]| {
        assert!(path.starts_with(b"/") && !path.contains(&0));
        assert!(path[1..].split(|&byte| byte == b'/').all(|name| !matches!(name, b"" | b"." | b"..")));
        let is_file = path.rsplit(|&byte| byte == b'/').next().is_some_and(|name| name.contains(&b'.'));
        Ok::<_, ()>(if is_file { Entry::File((), Target::Itself) } else { Entry::Folder })
    };
    let text = |path: &[u8]| String::from_utf8_lossy(path).to_ascii_lowercase().replace("/.well-known/", "/");
    match try_files::find(&root, None, target.path(), look) {
        Ok(Answer::File { path, .. }) => {
            assert!(!text(&path).ends_with(".php") && !text(&path).contains("/.git"))
        }
        Ok(Answer::Script { path, .. }) => {
            assert!(path.ends_with(b".php") && !text(&path).contains("/uploads/"))
        }
        _ => {}
    }
}

fn split(input: &[u8]) -> (&[u8], HeaderMap) {
    let mut lines = input.split(|&byte| byte == b'\n');
    let target = lines.next().unwrap_or_default();
    let field = |line| {
        let (name, value) = fields::split_once(line, b':')?;
        Some((HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value.trim_ascii()).ok()?))
    };
    (target, lines.filter_map(field).take(100).collect())
}

fn canonical(target: &[u8], headers: HeaderMap) -> Option<Request> {
    let (mut parts, ()) = http::Request::get(target).body(()).ok()?.into_parts();
    let arrival = Arrival::new(Ipv4Addr::LOCALHOST.into(), false, &headers, &CONFIG.server);
    parts.headers = headers;
    Routed::new(parts, arrival, &CONFIG).and_then(Routed::into_bodiless_request).ok()
}

#[test]
fn the_seeds_and_past_findings_pass() {
    for (name, target) in [
        ("request", request as fn(&[u8])),
        ("response", response),
        ("senders", senders),
        ("bodies", bodies),
        ("request_line", request_line),
        ("http3_frames", http3_frames),
        ("fastcgi", fastcgi),
        ("origin_response", origin_response),
        ("file_path", file_path),
    ] {
        let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        assert!(seeds.map(|seed| target(&std::fs::read(seed.unwrap().path()).unwrap())).count() > 0);
    }
}

#[test]
fn bodies_that_are_spliced_from_the_seeds_pass() {
    let seeds = std::fs::read_dir(format!("{}/fuzz/seeds/bodies", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let mut seeds: Vec<_> = seeds.map(|seed| std::fs::read(seed.unwrap().path()).unwrap()).collect();
    seeds.sort();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..1_500 {
        let [mut body, other] = [(); 2].map(|()| random.choice(&seeds).unwrap().clone());
        let [here, there] = [body.len(), other.len()].map(|length| {
            let start = random.usize(..length);
            start..length.min(start + random.usize(..30))
        });
        body.splice(here, other[there].to_vec());
        bodies(&body);
    }
}
