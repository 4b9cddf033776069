//! Makes a site's routes from its rules, and refuses those that could not work.

use std::sync::Arc;

use http::{Method, header};

use super::escaped_patterns;
use super::guard::Guard;
use super::rewrite::Rewrite;
use super::root::Root;
use super::route::{Route, Stamp};
use super::variant::VariantHeader;
use crate::config::matching::matcher::Matcher;
use crate::config::matching::test::Test;
use crate::config::read::table::{Result, Table};
use crate::config::read::values::Glob;

/// `hosts` are the site's. Call `check_rule` once the rule's other keys have been read.
pub fn read_rule(table: &mut Table<'_>, fallback: &Route, hosts: &[String]) -> Result<Route> {
    let mut route = Route { matcher: Arc::new(Matcher::read(table)?), ..fallback.clone() };
    route.read(table, hosts)?;
    Ok(route)
}

pub fn check_rule(route: &Route, table: &Table<'_>) -> Result<()> {
    // An empty list of paths is likelier a mistake than a wish for every path.
    let has_scope =
        if table.has("path") { !route.matcher.globs.is_empty() } else { !route.matcher.is_sites() };
    table.finish()?;
    table.require("path", has_scope.then_some(()), r#""/api/*""#)?;
    let ends_in_only_star =
        |path: &Glob| path.pattern().find('*').is_some_and(|at| at + 1 == path.pattern().len());
    if route.redirect().is_some_and(|redirect| redirect.to.has_places())
        && !route.matcher.globs.iter().all(ends_in_only_star)
    {
        return Err(
            table.error("redirect", r#"its * needs a `path` whose only * is at the end, such as "/old/*""#)
        );
    }
    let excludes_options = |tests: &Vec<Test>| {
        tests.iter().any(|test| matches!(test, Test::Method(methods) if !methods.contains(&Method::OPTIONS)))
    };
    let when = &route.matcher.condition.when;
    if table.has("cors") && route.cors.is_some() && !when.is_empty() && when.iter().all(excludes_options) {
        return Err(table.error("cors", r#"its rule never gets a preflight; add "OPTIONS" to `method`"#));
    }
    if let Some(key) = Root::first_key_in(table).filter(|_| route.upstream.root.is_none()) {
        return Err(table.error(key, "has no effect without `root`"));
    }
    check_bucket_folder(route, table)?;
    require_origin(route, table)
}

/// For settings that need or rule out another of the site's. Call `complete` first.
pub fn check_routes(routes: &[Route], site: &Table<'_>) -> Result<()> {
    if let Some(key) = Root::first_key_in(site)
        && routes.iter().all(|route| route.upstream.root.is_none())
    {
        return Err(site.error(key, "has no effect without `root`"));
    }
    if let Some(mistake) = escaped_patterns::find_mistake(routes) {
        return Err(site.error("rule", mistake));
    }
    let replacing = || routes.iter().filter(|route| route.error_pages.replace_origins);
    if replacing().next().is_some() && replacing().all(|route| route.error_pages.pages.0.is_empty()) {
        let advice = r#"has no page to show; add error_pages = { "5xx" = { file = "down.html" } }"#;
        return Err(site.error("replace_origin_errors", advice));
    }
    for Route { keying, request_headers: edits, .. } in routes {
        let mut edited = edits.remove.iter().chain(edits.set.iter().map(|(name, _)| name));
        if let Some(name) =
            edited.find(|name| keying.written_by_edge.contains(name) && *name != header::AUTHORIZATION)
        {
            let cause = "is a variant's or a verdict's, and a visitor's own is dropped already";
            return Err(site.error("request_headers", format_args!("{name} {cause}; take it out of here")));
        }
    }
    let mut purging = routes.iter().filter(|route| route.bodies.purge_on_mutation).peekable();
    if purging.peek().is_some() && !purging.any(|route| route.bodies.graphql) {
        return Err(site.error("purge_on_mutation", "has no effect without `graphql = true`"));
    }
    Ok(())
}

/// Gives each of a site's routes its id, from `first` on, and all that follows from the site as a whole.
pub fn complete<'a>(
    routes: &mut [Route],
    first: usize,
    variants: &[VariantHeader],
    guards: impl Iterator<Item = &'a Guard>,
) {
    let mut keyed: Vec<_> = variants.iter().map(|variant| variant.name.clone()).collect();
    let mut written_by_edge = keyed.clone();
    for check in guards.filter_map(|guard| guard.check.as_ref()) {
        keyed.extend_from_slice(&check.key_headers);
        written_by_edge.extend(check.headers().cloned());
    }
    for (id, route) in (first..).zip(routes.iter_mut()) {
        route.id = id;
        route.keying.written_by_edge.clone_from(&written_by_edge);
        route.complete(&keyed);
    }
    let stamp = Stamp::of(routes);
    for route in routes {
        route.stamp = stamp.for_route(route);
        route.first_stamp = route.stamp;
    }
}

pub fn check_bucket_folder(route: &Route, table: &Table<'_>) -> Result<()> {
    if route.upstream.s3.is_some()
        && route.upstream.rewrite.as_ref().is_some_and(|rewrite| rewrite.to.contains('?'))
    {
        return Err(table.error("rewrite", "has a query, and a bucket is asked without one"));
    }
    if let (Some(_), Some(Rewrite { to, .. })) = (&route.upstream.s3, &route.upstream.rewrite)
        && let Some(prefix) =
            to.strip_suffix('*').filter(|prefix| !prefix.ends_with('/')).or(to.strip_suffix('/'))
    {
        return Err(
            table.error("rewrite", format_args!(r#"is not a folder of the bucket; write "{prefix}/*""#))
        );
    }
    Ok(())
}

pub fn require_origin(route: &Route, table: &Table<'_>) -> Result<()> {
    let needs_none = route.own_answer.is_some() && route.upstream.backup_origins.is_empty();
    let served = needs_none || !route.upstream.origins.is_empty();
    table.require(
        "origins",
        served.then_some(()),
        r#"["http://127.0.0.1:3000"], or root = "/var/www/site" for a folder"#,
    )
}
