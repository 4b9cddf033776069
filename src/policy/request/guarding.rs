//! Finds the guards that hold for a request. Any doubt about its path or its client counts against it: a guard holds if
//! it may match, and a rule lifts or loosens something only if it surely does.

use std::cell::LazyCell;
use std::sync::Arc;

use super::access::{self, Applied, Guarded, Visitors};
use super::file_aliases;
use super::guarded_facts::Readings;
use super::guarded_path::Reading;
use crate::config::matching::facts::Facts;
use crate::config::matching::rule_index::{Variance, in_order};
use crate::config::matching::test::Reads;
use crate::config::{Config, Guard, Guards, Lifts, Route, Site};
use crate::policy::{Arrival, Key, KeyBuilder};

/// It stands for whatever a visitor may put in a rewrite.
const ANY_NAME: &str = "x0x";

/// What is known of a request whose rule has been chosen.
pub struct Asking<'a> {
    pub config: &'a Config,
    pub site: &'a Site,
    pub route: &'a Route,
    pub arrival: &'a Arrival,
    pub facts: Facts<'a>,
}

/// Every path that a request may reach.
struct Reached {
    own: Reading,
    /// Those that a MOVE or a COPY writes to, and the one that a subsite's path stands for.
    destinations: Vec<Reading>,
    /// The files in a root that may answer it.
    files: Vec<Reading>,
    /// The site's other paths for what its `rewrite` leads to.
    aliases: Vec<Reading>,
    /// The same for the rewrite's fixed start. One that starts under a guarded path publishes that on purpose.
    published: Vec<Reading>,
}

/// Adds to `variance` what the guards' conditions have read.
pub fn find(guards: &Guards, asking: &Asking<'_>, variance: &mut Variance) -> Option<Guarded> {
    let Asking { config, site, arrival, facts, .. } = *asking;
    let visitors = LazyCell::new(|| access::visitors(arrival, facts.headers, &config.server));
    let mut found = Guarded::default();
    let mut lifted = Lifts::default();
    let mut is_size_settled = false;
    for (guard, is_sure) in matching_rules(guards, asking, || &visitors, variance) {
        // A path that only leads to this rule's is not the one that an earlier rule has opened.
        let is_as_sent = facts.path.is_some_and(|path| guard.matcher.has_path(path));
        if guard.restricts() {
            found.guards.push(Applied {
                guard: guard.clone(),
                lifted: if is_as_sent { lifted } else { Lifts::default() },
            });
        }
        if is_sure {
            lifted = lifted.and(guard.lifts);
        }
        if let Some(rate) = guard.rate.filter(|_| !found.replaces_sites_rate || !is_as_sent) {
            found.rates.push(rate);
            found.replaces_sites_rate |= is_sure;
        }
        if let Some(size) = guard.request_body.filter(|_| !is_size_settled || !is_as_sent) {
            found.request_body = Some(found.request_body.map_or(size, |other| other.min(size)));
            is_size_settled |= is_sure;
        }
    }
    if !is_size_settled {
        let sites_limit = site.request_body.unwrap_or(config.limits.request_body);
        found.request_body = found.request_body.map(|size| size.min(sites_limit));
    }
    found.guards.insert_many(0, guards.own.clone().map(|guard| Applied { guard, lifted }));
    if found.guards.iter().any(|applied| !applied.guard.allow.is_empty() || !applied.guard.deny.is_empty()) {
        found.visitors.clone_from(&visitors);
    }
    found.condition_key = key_of_conditions(&found.guards);
    found.is_private = found.guards.iter().any(Applied::makes_private);
    (!found.guards.is_empty() || !found.rates.is_empty() || found.request_body.is_some()).then_some(found)
}

fn key_of_conditions(guards: &[Applied]) -> Option<Key> {
    let mut key: Option<KeyBuilder> = None;
    for part in guards.iter().filter_map(|applied| applied.guard.key_part.as_deref()) {
        key.get_or_insert_default().part(part);
    }
    key.map(|mut key| key.finish())
}

/// The rules that may match, in order, each with whether it surely does.
fn matching_rules<'g, 'v>(
    guards: &'g Guards,
    asking: &Asking<'_>,
    visitors: impl Fn() -> &'v Visitors,
    variance: &mut Variance,
) -> Vec<(&'g Arc<Guard>, bool)> {
    if guards.rules.is_empty() {
        return vec![];
    }
    let path = asking.facts.path.unwrap_or_default();
    let reached = guards.reads_paths.then(|| Reached::of(guards, asking));
    let is_plain =
        reached.as_ref().is_none_or(|reached| reached.own.is_plain() && reached.destinations.is_empty());
    let has_one_path = is_plain && reached.as_ref().is_none_or(|reached| reached.aliases.is_empty());
    let facts = Facts { path: has_one_path.then_some(path), ..asking.facts };
    let texts = reached.as_ref().map_or(Some(vec![]), Reached::texts);
    let texts = texts.map(|texts| [texts, vec![path]].concat());
    // A regular expression may name an escape, which only the path as it was sent still has.
    let may_reach = |id: usize| {
        let guard = &guards.rules[id];
        guard.matcher.has_path(path) || reached.as_ref().is_some_and(|reached| reached.may_reach(guard))
    };
    let mut candidates = guards.index.candidates(texts.as_deref(), Some(&facts), may_reach);
    candidates.note_variance(usize::MAX, variance);
    let readings = guards.has_loose_tests.then(|| Readings::of(&facts, guards.tests_cookies));
    let others = || readings.iter().flat_map(|readings| readings.others(facts));
    let by_others = if guards.tests_clients { &visitors()[1..] } else { &[] };
    for other in others().chain(by_others.iter().map(|client| Facts { client: *client, ..facts })) {
        candidates.rules.extend(guards.index.candidates(texts.as_deref(), Some(&other), may_reach).rules);
        in_order(&mut candidates.rules);
    }

    let mut matching = vec![];
    for guard in candidates.rules.iter().map(|id| &guards.rules[*id]) {
        let condition = &guard.matcher.condition;
        let decided = condition.decide(&facts);
        let (mut may_hold, mut surely_holds) = (decided.holds, decided.holds);
        let clients = if decided.by == Reads::Client { &visitors()[..] } else { &[] };
        for other in others().chain(clients.iter().map(|client| Facts { client: *client, ..facts })) {
            let holds = condition.holds(&other);
            may_hold |= holds;
            surely_holds &= holds;
        }
        let lifts = guard.lifts != Lifts::default();
        if guard.restricts() {
            variance.by_client |= decided.by == Reads::Client;
        }
        // Whoever is let past a guard by what they have sent gets a page that others may not have.
        let is_let_past = (guard.restricts() && decided.is_exception && !may_hold) || (lifts && surely_holds);
        variance.is_private |= is_let_past && decided.by > Reads::Url;
        if may_hold {
            let is_every_path = guard.paths.is_every_path();
            let has_path = (is_plain || is_every_path) && guard.matcher.has_path(path);
            matching.push((guard, surely_holds && has_path));
        }
    }
    matching
}

impl Reached {
    fn of(guards: &Guards, asking: &Asking<'_>) -> Self {
        let Asking { route, facts, .. } = *asking;
        let path = facts.path.unwrap_or_default();
        let index = route.upstream.index.as_deref();
        let mut destinations = access::destinations(facts.method, path, facts.headers);
        let root = route.upstream.root.as_deref();
        let in_main_site = |path: &str| file_aliases::in_main_site(root?, path);
        let files_for = |path: &str, main_site_paths: &[String]| -> Vec<String> {
            let Some(root) = root else { return vec![] };
            let paths = [path].into_iter().chain(main_site_paths.iter().map(String::as_str));
            paths.flat_map(|path| file_aliases::files(root, index, path)).collect()
        };
        let rewrite = route.upstream.rewrite.as_ref();
        let mut main_site_paths = Vec::from_iter(in_main_site(path));
        if let (Some(root), Some(_)) = (root, rewrite) {
            let once_rewritten = file_aliases::under_subsites(root, rewrite, path);
            main_site_paths.extend(once_rewritten.into_iter().map(|found| found.in_main_site));
        }
        let files = files_for(path, &main_site_paths);
        destinations.extend(main_site_paths);
        // What a `*` makes of a guard's patterns has been added to them as the file was read.
        let rewrite = rewrite.filter(|rewrite| {
            rewrite.with_groups.is_some() || (guards.has_regex && !rewrite.prefixes.is_empty())
        });
        let readings = |target: Option<String>| -> Vec<_> {
            let Some(at_origin) = target.as_ref().and_then(|target| target.split('?').next()) else {
                return vec![];
            };
            let main_site_path = in_main_site(at_origin);
            let files = files_for(at_origin, main_site_path.as_slice());
            let reached = [at_origin.to_owned()].into_iter().chain(main_site_path).chain(files);
            let others = reached.flat_map(|reached| paths_that_lead_to(&reached, guards, asking));
            others.filter(|other| other != path).map(|other| Reading::of(&other, index)).collect()
        };
        Self {
            own: Reading::of(path, index),
            destinations: destinations.iter().map(|path| Reading::of(path, None)).collect(),
            files: files.iter().map(|path| Reading::of(path, None)).collect(),
            aliases: readings(rewrite.and_then(|rewrite| rewrite.apply(path))),
            published: readings(rewrite.map(|rewrite| rewrite.start_with(ANY_NAME))),
        }
    }

    /// The texts in which the names of a guard's paths would be. `None` if there is no telling.
    fn texts(&self) -> Option<Vec<&str>> {
        let mut texts = vec![];
        for reading in
            [&self.own].into_iter().chain(&self.destinations).chain(&self.files).chain(&self.aliases)
        {
            texts.extend(reading.texts()?);
        }
        Some(texts)
    }

    fn may_reach(&self, guard: &Guard) -> bool {
        let any = |readings: &[Reading]| readings.iter().any(|reading| reading.may_reach(&guard.paths));
        let is_entered = |reaches: &dyn Fn(&Reading) -> bool| {
            self.aliases.iter().any(reaches) && !self.published.iter().any(reaches)
        };
        self.own.may_reach(&guard.paths)
            || any(&self.destinations)
            || any(&self.files)
            || guard.paths.globs.iter().any(|pattern| is_entered(&|reading| reading.may_be(pattern)))
            || (guard.paths.regex.is_some() && is_entered(&|reading| reading.may_reach(&guard.paths)))
    }
}

/// The paths by which a guard may name what the request's origin has at the path `at_origin`.
fn paths_that_lead_to(
    at_origin: &str,
    guards: &Guards,
    Asking { config, site, route, .. }: &Asking<'_>,
) -> Vec<String> {
    let has_same_origin = |path: &String| {
        config.sites.routes_for(site, path).any(|other| other.upstream.shares_origin_with(&route.upstream))
    };
    let undone = guards.star_rewrites.iter().flat_map(|rewrite| rewrite.undo(at_origin));
    undone.chain([at_origin.to_owned()]).filter(has_same_origin).collect()
}
