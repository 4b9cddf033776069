//! The settings that act on a request before and after the cache, in words, for `explain`.

use super::Request;
use crate::config::{Config, Route};

pub fn steps(request: &Request, config: &Config) -> Vec<String> {
    let mut steps = vec![];
    for (route, guard) in request.guarded.iter().flat_map(|guarded| &guarded.guards) {
        let scope = scope(&config.sites.routes[*route]);
        if !guard.allow.is_empty() {
            steps.push(format!("`allow` on {scope} admits only {}.", listed(&guard.allow)));
        }
        if !guard.deny.is_empty() {
            steps.push(format!("`deny` on {scope} refuses {}.", listed(&guard.deny)));
        }
        if guard.passwords.is_some() {
            steps.push(format!("`basic_auth` on {scope} asks for a password, which the origin is not sent."));
        }
    }
    if request.guarded.is_some() {
        let client = request.arrival.client;
        steps.push(format!(
            "The client is taken to be {client}. The answer is marked `private` for other caches."
        ));
    }
    steps
}

fn scope(route: &Route) -> String {
    if route.paths.is_empty() { "the site".into() } else { listed(&route.paths) }
}

fn listed<T: ToString>(items: &[T]) -> String {
    items.iter().map(T::to_string).collect::<Vec<_>>().join(", ")
}
