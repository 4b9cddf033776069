//! What a site reads of a request beside its path, before it chooses a rule. Most sites have none of this.

use foldhash::HashSet;
use http::{HeaderName, header};

use super::guards::Guards;
use super::route::Route;
use super::variant::VariantHeader;
use crate::config::matching::rule_index::{Indexed, RuleIndex, Variance};
use crate::config::matching::test::{Reads, Test};

#[derive(Debug)]
pub struct Routing {
    /// The routes that have a condition, by their ids.
    pub index: RuleIndex,
    pub variants: Vec<VariantHeader>,
    /// What the variants are worked out from.
    pub variance: Variance,
    /// The headers that only a verdict may give a request.
    pub verdict_headers: Vec<HeaderName>,
    /// The headers that conditions read.
    pub read_headers: HashSet<HeaderName>,
    /// Whether a rule that tests the client answers with an error.
    pub refuses_by_client: bool,
}

impl Routing {
    /// `routes` are the site's. It fails with a verdict's header that a condition or a variant has too.
    pub fn new(
        routes: &[Route],
        guards: Option<&Guards>,
        variants: Vec<VariantHeader>,
    ) -> Result<Option<Self>, HeaderName> {
        // A visitor's `Authorization` is what a check reads, so that is replaced only once the verdict has come.
        let verdict_headers = guards.into_iter().flat_map(Guards::checks).flat_map(|check| check.headers());
        let verdict_headers: Vec<_> =
            verdict_headers.filter(|name| *name != header::AUTHORIZATION).cloned().collect();
        let guards_matchers = guards.into_iter().flat_map(Guards::all).map(|guard| &guard.matcher);
        let matchers = routes.iter().map(|route| &route.matcher).chain(guards_matchers);
        let mut tests = matchers.flat_map(|matcher| matcher.condition.tests()).peekable();
        if tests.peek().is_none() && variants.is_empty() && verdict_headers.is_empty() {
            return Ok(None);
        }
        let mut read_headers: HashSet<_> = tests.filter_map(Test::header).collect();
        let mut variance = Variance::default();
        for test in variants.iter().flat_map(VariantHeader::tests) {
            variance.by_client |= test.reads() == Reads::Client;
            test.header().iter().for_each(|name| variance.add_header(name));
            read_headers.extend(test.header());
        }
        let is_used = |name: &&HeaderName| {
            read_headers.contains(*name) || variants.iter().any(|variant| variant.name == **name)
        };
        if let Some(name) = verdict_headers.iter().find(is_used) {
            return Err(name.clone());
        }
        let index = index_of(routes.iter().filter(|route| route.condition_key.is_some()));
        let tests_client =
            |route: &Route| route.matcher.condition.tests().any(|test| test.reads() == Reads::Client);
        // They need not be one rule: the first may let some clients in, and the next refuse the rest.
        let refuses_by_client = routes.iter().any(tests_client) && routes.iter().any(Route::refuses);
        Ok(Some(Self { index, variants, variance, verdict_headers, read_headers, refuses_by_client }))
    }
}

pub fn index_of<'a>(routes: impl Iterator<Item = &'a Route>) -> RuleIndex {
    RuleIndex::new(routes.map(|Route { id, matcher, .. }| Indexed {
        id: *id,
        paths: matcher.paths_identity(),
        path_clue: matcher.path_clue(),
        condition: &matcher.condition,
        changes_response: true,
    }))
}
