//! For `explain`: which conditions held for a request, and which rules nearly matched it.

use http::HeaderMap;

use crate::config::matching::condition::{AllOf, Condition};
use crate::config::matching::facts::Facts;
use crate::config::matching::matcher::Matcher;
use crate::config::{Config, Route, escapes};
use crate::policy::Request;
use crate::policy::request::routing::{self, RequestLine};

const MAX_NEAR_MISSES: usize = 5;

pub struct Rules<'a> {
    /// The first that matches and has `bypass = true`. It holds even if an earlier rule is in force.
    pub bypassing: Option<&'a Route>,
    /// One sentence for each rule that matches by a condition.
    pub held: Vec<String>,
    /// The same for the rules that came nearest to applying, nearest first.
    pub near_misses: Vec<String>,
}

/// `sent` are the request's headers before any step changed them.
pub fn explain<'a>(request: &Request, mut sent: HeaderMap, config: &'a Config) -> Rules<'a> {
    let sites = &config.sites;
    let route = &sites.routes[request.route];
    let site = &sites.all[route.site_id];
    let target = request.target_as_sent();
    let path = &escapes::upper_case(target.path());
    let Request { arrival, host, .. } = request;
    let line = RequestLine { method: request.method_as_sent(), arrival, host, path, query: target.query() };
    site.routing.iter().for_each(|routing| routing::prepare_headers(routing, line, &mut sent));
    let facts = line.facts(&sent);
    let matches = |matcher: &Matcher| matcher.has_path(path) && matcher.condition.holds(&facts);

    let routes = sites.routes_of(site);
    let guards = site.guards.iter().flat_map(|guards| &guards.rules).map(|guard| &guard.matcher);
    let has_guard =
        |other: &Route| site.guards.as_ref().is_some_and(|guards| guards.has_rule(&other.matcher));
    let others = routes.iter().filter(|other| !has_guard(other));
    // A bypass and a guard hold whichever rule is in force. Any other rule must come first.
    let others = others.map(|other| (&other.matcher, other.id <= route.id || other.bypass.is_set()));
    let mut held = vec![];
    let mut near_misses = vec![];
    for (matcher, could_apply) in others.chain(guards.map(|matcher| (matcher, true))) {
        let Matcher { condition, place, .. } = &**matcher;
        if matches(matcher) && could_apply {
            held.extend(
                (!condition.is_empty())
                    .then(|| format!("{} holds, since {}", matcher.name(), why_it_holds(condition, &facts))),
            );
        } else if matches(matcher) && place.is_some() {
            near_misses.push((
                1,
                format!("{} matches too, but {} comes first", matcher.name(), route.matcher.name()),
            ));
        } else if could_apply && let Some((distance, cause)) = near_miss(matcher, &facts) {
            near_misses.push((distance, format!("{} nearly matches, but {cause}", matcher.name())));
        }
    }
    near_misses.sort_by_key(|(distance, _)| *distance);
    Rules {
        bypassing: routes.iter().find(|rule| rule.bypass.always == Some(true) && matches(&rule.matcher)),
        held,
        near_misses: near_misses.into_iter().take(MAX_NEAR_MISSES).map(|(_, sentence)| sentence).collect(),
    }
}

fn why_it_holds(condition: &Condition, facts: &Facts<'_>) -> String {
    holding(&condition.when, facts).unwrap_or_else(|| "its `unless` does not".into())
}

/// The first of `tables` that holds, in words.
fn holding(tables: &[AllOf], facts: &Facts<'_>) -> Option<String> {
    let tests = tables.iter().find(|tests| tests.iter().all(|test| test.holds(facts)))?;
    Some(tests.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and "))
}

/// Why a rule does not match, if that is for one thing alone. The less there is left that does match, the greater the number.
fn near_miss(matcher: &Matcher, facts: &Facts<'_>) -> Option<(usize, String)> {
    let path = facts.path?;
    let condition = &matcher.condition;
    if !matcher.has_path(path) {
        let with_other_end = path.strip_suffix('/').map_or_else(|| format!("{path}/"), str::to_owned);
        let spellings = [(with_other_end, "its final slash"), (path.to_ascii_lowercase(), "its letter case")];
        let (_, difference) =
            spellings.into_iter().find(|(other, _)| matcher.has_path(other) && condition.holds(facts))?;
        return Some((0, format!("the path differs in {difference}")));
    }
    if condition.decide(facts).is_exception {
        return Some((0, format!("its `unless` holds: {}", holding(&condition.unless, facts)?)));
    }
    condition.when.iter().find_map(|tests| {
        let [failed] = tests.iter().filter(|test| !test.holds(facts)).collect::<Vec<_>>()[..] else {
            return None;
        };
        let has_more = tests.len() > 1 || !matcher.is_for_every_path();
        // A preset's rules for other kinds of request are no news.
        (has_more || matcher.place.is_some())
            .then(|| (if has_more { 0 } else { 2 }, format!("it is not so that {failed}")))
    })
}
