//! Chooses the rule on a site that reads more of a request than its path.

use std::net::IpAddr;

use http::{HeaderMap, HeaderName, HeaderValue, Method};
use smallvec::SmallVec;

use super::{access, arrival};
use crate::config::matching::facts::Facts;
use crate::config::matching::rule_index::Variance;
use crate::config::matching::test::Reads;
use crate::config::{CaseValue, Config, Route, Routing, Site, Sites, VariantHeader};
use crate::policy::headers::fields;
use crate::policy::{Arrival, Host};

/// All that conditions test of a request, but its headers.
#[derive(Clone, Copy)]
pub struct RequestLine<'a> {
    pub method: &'a Method,
    pub arrival: &'a Arrival,
    pub host: &'a Host,
    /// With its escapes in upper case.
    pub path: &'a str,
    pub query: Option<&'a str>,
}

/// What conditions have found beside the rule.
#[derive(Default)]
pub struct Conditions {
    /// The rules that have a bypass and a condition that holds, by their positions in `Sites::routes`.
    pub bypassing: SmallVec<[usize; 2]>,
    pub variance: Variance,
}

impl<'a> RequestLine<'a> {
    pub fn facts(&self, headers: &'a HeaderMap) -> Facts<'a> {
        Facts {
            method: self.method,
            https: self.arrival.https,
            host: self.host.name_bytes(),
            path: Some(self.path),
            query: self.query,
            client: Some(self.arrival.client),
            headers,
            response: None,
        }
    }
}

/// Removes the headers that a visitor may not send, and writes the variants.
#[inline(never)]
pub fn prepare_headers(routing: &Routing, line: RequestLine<'_>, headers: &mut HeaderMap) {
    let has_verdicts = !routing.verdict_headers.is_empty();
    fields::remove_in_order(headers, |name| {
        (has_verdicts || !fields::is_everyday(name)) && is_forged(name, routing)
    });
    for variant in &routing.variants {
        match value_of(variant, &line.facts(headers)) {
            Some(value) => _ = headers.insert(&variant.name, value),
            None => fields::remove_in_order(headers, |name| name == variant.name),
        }
    }
}

/// Whether it is a verdict's header, or is one that an origin could take for a header that a condition has not found.
#[inline(never)]
fn is_forged(name: &HeaderName, routing: &Routing) -> bool {
    let written = name.as_str().as_bytes();
    let is_verdicts = |own: &HeaderName| own == name || fields::is_alias(written, own.as_str().as_bytes());
    let with_hyphens = || written.iter().copied().map(fields::as_hyphen);
    let is_alias_of_read = || {
        with_hyphens().ne(written.iter().copied())
            && !routing.read_headers.contains(name)
            && HeaderName::try_from(with_hyphens().collect::<Vec<_>>())
                .is_ok_and(|name| routing.read_headers.contains(&name))
    };
    routing.verdict_headers.iter().any(is_verdicts) || is_alias_of_read()
}

fn value_of(variant: &VariantHeader, facts: &Facts<'_>) -> Option<HeaderValue> {
    variant.cases.iter().filter(|(condition, _)| condition.holds(facts)).find_map(|(_, value)| match value {
        CaseValue::Fixed(value) => Some(value.clone()),
        CaseValue::From(field) => {
            let mut found = None;
            field.any_value(facts, |value| {
                found = HeaderValue::from_bytes(value.trim_ascii()).ok().filter(|value| !value.is_empty());
                found.is_some()
            });
            found
        }
    })
}

/// The first rule that matches, with or without a condition.
#[inline(never)]
pub fn choose<'a>(
    sites: &'a Sites,
    site: &'a Site,
    routing: &Routing,
    facts: &Facts<'_>,
) -> (&'a Route, Box<Conditions>) {
    let path = facts.path.unwrap_or_default();
    let mut chosen = sites.route_for(site, path);
    let mut found = Box::<Conditions>::default();
    if !routing.variants.is_empty() {
        found.variance = routing.variance.clone();
    }
    let candidates =
        routing.index.candidates(Some(&[path]), Some(facts), |id| sites.routes[id].matcher.has_path(path));
    for route in candidates.rules.iter().map(|id| &sites.routes[*id]) {
        let is_earlier = route.id < chosen.id;
        if !is_earlier && !route.bypass.is_set() {
            continue;
        }
        let decided = route.matcher.condition.decide(facts);
        if decided.by == Reads::Client {
            found.variance.by_client |= is_earlier;
            found.variance.is_private |= decided.holds;
        }
        if decided.holds && route.bypass.is_set() {
            found.bypassing.push(route.id);
            route.matcher.condition.headers().for_each(|name| found.variance.add_header(&name));
        }
        if decided.holds && is_earlier {
            chosen = route;
        }
    }
    candidates.note_variance(chosen.id, &mut found.variance);
    (chosen, found)
}

/// As `choose`, unless a rule refuses someone for whom the client forwards. `headers` have been prepared.
#[inline(always)]
pub fn choose_or_refuse<'a>(
    config: &'a Config,
    site: &'a Site,
    routing: &Routing,
    line: RequestLine<'_>,
    headers: &HeaderMap,
) -> (&'a Route, Box<Conditions>) {
    let facts = line.facts(headers);
    let chosen = choose(&config.sites, site, routing, &facts);
    let refusal = (routing.refuses_by_client && arrival::is_forwarded(headers)).then(|| {
        let visitors = access::visitors(line.arrival, headers, &config.server);
        refusal_of(&visitors[1..], &config.sites, site, routing, &facts)
    });
    refusal.flatten().unwrap_or(chosen)
}

/// The rule that would refuse one of `others`, for whom the client says that it forwards. As with `allow` and `deny`,
/// what a client says of others can only count against it.
#[cold]
fn refusal_of<'a>(
    others: &[Option<IpAddr>],
    sites: &'a Sites,
    site: &'a Site,
    routing: &Routing,
    facts: &Facts<'_>,
) -> Option<(&'a Route, Box<Conditions>)> {
    let mut chosen =
        others.iter().map(|client| choose(sites, site, routing, &Facts { client: *client, ..*facts }));
    chosen.find(|(route, _)| route.refuses())
}

#[test]
fn the_index_chooses_the_rule_that_trying_each_in_turn_would() {
    let mut random = fastrand::Rng::with_seed(30);
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let paths = [
        "",
        "path = '/a/*'",
        "path = ['*.css', '/b']",
        "path_regex = '^/(a|B)/\\d+$'",
        "path_regex = '(?i)css$'",
    ];
    let tests = [
        "method = 'POST'",
        "host = '*.test'",
        "client = ['10.0.0.0/8', '::1']",
        "header = { X-A = ['*One*', 'two'] }",
        "header = { X-A = false }",
        "header = { X-B = { regex = 'x|y+z' } }",
        "cookie = { 'c*' = true }",
        "cookie = { c1 = 'v' }, method = 'GET'",
        "query = { q = 'a b' }",
        "query = { 'q*' = true }, client = '10.1.0.0/16'",
    ];
    for _ in 0..40 {
        let mut text = String::from("[[site]]\norigins = 'web:1'");
        for _ in 0..12 {
            let second = pick(&["#", "unless = "]);
            text += &format!(
                "\n[[site.rule]]\n{}\nwhen = [{{ {} }}, {{ {} }}]\n{second}{{ {} }}\nttl = 1",
                pick(&paths),
                pick(&tests[..4]),
                pick(&tests),
                pick(&tests)
            );
        }
        let sites = crate::config::Config::from_toml(&text).unwrap().sites;
        let site = &sites.all[0];
        for _ in 0..100 {
            let lines = [
                ("x-a", pick(&["", "a ONE", "Two", "twos"])),
                ("x-b", pick(&["", "yyz", "z"])),
                ("cookie", pick(&["", "a=1; c1=\"v\"", "c2"])),
            ];
            let lines = lines.into_iter().filter(|(_, value)| !value.is_empty());
            let facts = Facts {
                method: &pick(&["GET", "POST", "PUT"]).parse().unwrap(),
                https: false,
                host: pick(&["a.test", "b.example"]).as_bytes(),
                path: Some(pick(&["/", "/a/1", "/B/22", "/b", "/a/x.CSS", "/x.css"])),
                query: Some(pick(&["", "q=a+b", "x=1&%71=a%20b", "qq"])),
                client: pick(&["10.1.0.1", "10.2.0.1", "8.8.8.8", "::1"]).parse().ok(),
                headers: &lines
                    .map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)))
                    .collect(),
                response: None,
            };
            let matches = |route: &&Route| {
                route.matcher.has_path(facts.path.unwrap()) && route.matcher.condition.holds(&facts)
            };
            let (chosen, _) = choose(&sites, site, site.routing.as_ref().unwrap(), &facts);
            assert_eq!(chosen.id, sites.routes.iter().find(matches).unwrap().id, "{text}");
        }
    }
}
