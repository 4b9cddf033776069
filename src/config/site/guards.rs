//! All the guards of one site, indexed.

use std::sync::Arc;

use super::forward_auth::ForwardAuth;
use super::guard::{Guard, Lifts};
use super::rewrite::Rewrite;
use super::route::Route;
use crate::config::ConfigError;
use crate::config::matching::matcher::Matcher;
use crate::config::matching::rule_index::{Indexed, RuleIndex};
use crate::config::matching::test::{Field, Test};

#[derive(Debug)]
pub struct Guards {
    /// The site's own.
    pub own: Option<Arc<Guard>>,
    /// In order. The index knows them by their positions here.
    pub rules: Vec<Arc<Guard>>,
    pub index: RuleIndex,
    /// The addresses of the rules' matchers.
    matchers: foldhash::HashSet<usize>,
    /// Whether it matters to any of the rules how an origin may read a path.
    pub reads_paths: bool,
    pub has_regex: bool,
    /// Whether any tests a method, a parameter or a cookie, which origins read in more ways than one.
    pub has_loose_tests: bool,
    pub tests_cookies: bool,
    pub tests_clients: bool,
    /// The site's rewrites that have a `*`, which are those that can be undone.
    pub star_rewrites: Vec<Rewrite>,
}

impl Guards {
    /// `routes` are the site's.
    pub fn new(
        own: Option<Guard>,
        mut rules: Vec<Guard>,
        routes: &[Route],
    ) -> Result<Option<Self>, ConfigError> {
        if own.is_none() && rules.is_empty() {
            return Ok(None);
        }
        for (position, guard) in rules.iter().enumerate() {
            check_lifts(guard, rules[position + 1..].iter().chain(&own))?;
        }
        rules.iter_mut().for_each(|guard| guard.paths.cover_aliases(&guard.matcher.globs, routes));
        let index = RuleIndex::new(rules.iter().enumerate().map(|(id, guard)| Indexed {
            id,
            paths: guard.matcher.paths_identity(),
            path_clue: guard.paths.clue(),
            condition: &guard.matcher.condition,
            changes_response: guard.restricts(),
        }));
        let reads_paths = |guard: &Guard| {
            !guard.paths.is_every_path()
                || guard.matcher.condition.tests().any(|test| matches!(test, Test::Text(Field::Path, _)))
        };
        let mut star_rewrites: Vec<_> =
            routes.iter().filter_map(|route| route.upstream.rewrite.clone()).collect();
        star_rewrites.retain(|rewrite| !rewrite.prefixes.is_empty());
        star_rewrites.sort_by_cached_key(Rewrite::fingerprint_part);
        star_rewrites.dedup_by_key(|rewrite| rewrite.fingerprint_part());
        let tests = || rules.iter().flat_map(|guard| guard.matcher.condition.tests());
        let tests_cookies = tests().any(|test| matches!(test, Test::Text(Field::Cookie(_), _)));
        let tests_clients = tests().any(|test| matches!(test, Test::Client(_)));
        let has_loose_tests = tests_cookies
            || tests().any(|test| matches!(test, Test::Method(_) | Test::Text(Field::Parameter(_), _)));
        Ok(Some(Self {
            has_loose_tests,
            tests_cookies,
            tests_clients,
            own: own.map(Arc::new),
            index,
            matchers: rules.iter().map(|guard| Arc::as_ptr(&guard.matcher).addr()).collect(),
            reads_paths: rules.iter().any(reads_paths),
            has_regex: rules.iter().any(|guard| guard.paths.regex.is_some()),
            rules: rules.into_iter().map(Arc::new).collect(),
            star_rewrites,
        }))
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Guard>> {
        self.own.iter().chain(&self.rules)
    }

    /// Whether a rule has a guard, by the matcher that its route and its guard share.
    pub fn has_rule(&self, matcher: &Arc<Matcher>) -> bool {
        self.matchers.contains(&Arc::as_ptr(matcher).addr())
    }

    pub fn checks(&self) -> impl Iterator<Item = &Arc<ForwardAuth>> {
        self.all().filter_map(|guard| guard.check.as_ref())
    }
}

/// A lift that stands after the guard that it was meant for would do nothing.
fn check_lifts<'a>(guard: &Guard, later: impl Iterator<Item = &'a Guard> + Clone) -> Result<(), ConfigError> {
    let Lifts { allow, passwords, check } = guard.lifts;
    let none_has = |has: fn(&Guard) -> bool| !later.clone().any(has);
    let idle = [
        ("allow", allow && none_has(|other| !other.allow.is_empty())),
        ("basic_auth", passwords && none_has(|other| other.passwords.is_some())),
        ("forward_auth", check && none_has(|other| other.check.is_some())),
    ];
    match idle.into_iter().find(|(_, is_idle)| *is_idle) {
        Some((key, _)) => Err(ConfigError(format!(
            "{}: `site.rule.{key}`: lifts nothing; a rule lifts the `{key}` of its site and of the rules after it",
            guard.matcher.place.as_deref().unwrap_or("the preset"),
        ))),
        None => Ok(()),
    }
}
