//! Finds the rules that can never apply, since the first that matches wins.

use super::route::Route;
use super::sites::{Site, Sites};
use crate::config::matching::condition::Condition;
use crate::config::matching::implication::{contradicts_itself, covers};
use crate::config::matching::matcher::Matcher;
use crate::config::matching::pattern::Pattern;
use crate::config::matching::test::{Field, Test};
use crate::config::read::values::{self, Glob};

impl Sites {
    /// One message for each rule or `on_response` of the user's own that never applies.
    pub fn rules_that_never_apply(&self) -> Vec<String> {
        let mut messages = vec![];
        for site in &self.all {
            let routes = self.routes_of(site);
            let guards = || site.guards.iter().flat_map(|guards| &guards.rules).map(|guard| &guard.matcher);
            let routes_matchers = routes.iter().map(|route| &route.matcher);
            for matcher in routes_matchers.chain(guards()).filter(|matcher| matcher.place.is_some()) {
                let message = never_holds(&matcher.condition, site)
                    .map(|cause| format!("{} never matches: {cause}", matcher.name()));
                messages.extend(message.filter(|message| !messages.contains(message)));
            }
            // A bypass and a guard hold whichever rule is in force.
            let holds_anyway = |route: &Route| {
                route.bypass.is_set()
                    || site.guards.as_ref().is_some_and(|guards| guards.has_rule(&route.matcher))
            };
            for route in routes.iter().filter(|route| route.matcher.place.is_some() && !holds_anyway(route)) {
                messages
                    .extend(self.hiders_of(route, site).map(|hiders| hidden(&route.matcher.name(), &hiders)));
            }
            let entries = &self.fallback(site).on_response;
            for (position, entry) in entries.iter().enumerate().filter(|(_, entry)| entry.place.is_some()) {
                let hider =
                    entries[..position].iter().find(|earlier| covers(&earlier.condition, &entry.condition));
                messages.extend(hider.map(|hider| hidden(&entry.name(), &[hider.name()])));
            }
        }
        messages
    }

    /// The names of the earlier rules that between them take all of its requests.
    fn hiders_of(&self, route: &Route, site: &Site) -> Option<Vec<String>> {
        let condition = &route.matcher.condition;
        let is_earlier = |other: &&Route| other.id < route.id;
        let conditional =
            self.routes_of(site).iter().filter(|_| !condition.is_empty()).take_while(is_earlier);
        let conditional: Vec<_> = conditional
            .filter(|other| other.condition_key.is_some() && covers(&other.matcher.condition, condition))
            .collect();
        let mut hiders = vec![];
        for pattern in route.matcher.path_patterns() {
            let has_all = |other: &Matcher| other.path_patterns().iter().any(|wider| wider.covers(&pattern));
            // A pattern matches its own text, so the index finds the globs that could cover it.
            let (text, _) = pattern.as_glob();
            let is_regex = matches!(pattern, Pattern::Regex(_));
            let same_regex = self.routes_of(site).iter().take_while(|other| is_regex && is_earlier(other));
            let same_regex = same_regex
                .filter(|other| other.condition_key.is_none() && other.matcher.has_regex_of(&route.matcher));
            let by_path = self.matching(site, &text).take_while(is_earlier).chain(same_regex);
            let hider = by_path
                .chain(conditional.iter().copied())
                .find(|other| has_all(&other.matcher))?
                .matcher
                .name();
            if !hiders.contains(&hider) {
                hiders.push(hider);
            }
        }
        Some(hiders)
    }
}

fn hidden(name: &str, hiders: &[String]) -> String {
    format!("{name} never applies: it is hidden by {}; move it up, or remove it", hiders.join(" and "))
}

fn never_holds(condition: &Condition, site: &Site) -> Option<&'static str> {
    let may_be_served = |pattern: &Pattern| match pattern {
        Pattern::Glob(glob) if !has_star(glob) => values::covers_host(&site.hosts, &glob.pattern()),
        _ => true,
    };
    let needs_other_host = |test: &Test| matches!(test, Test::Text(Field::Host, wanted) if !wanted.patterns.iter().any(may_be_served));
    if contradicts_itself(condition) {
        Some("its `unless` holds wherever its `when` does")
    } else if !site.hosts.is_empty()
        && !condition.when.is_empty()
        && condition.when.iter().all(|tests| tests.iter().any(needs_other_host))
    {
        Some("its host is not among the site's `hosts`")
    } else {
        None
    }
}

fn has_star(glob: &Glob) -> bool {
    glob.pattern_chars().contains(&'*')
}
