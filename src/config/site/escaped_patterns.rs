//! A `root` reads `/Q%26A/` and `/Q&A/` as one path, and browsers send both. A rule that is written with the escape alone,
//! as a log shows it, would leave the other spelling open.

use percent_encoding::percent_encode_byte;

use super::route::Route;
use crate::config::matching::matcher::Matcher;
use crate::config::matching::pattern::Pattern;

/// A pattern with any other escape either has the only spelling, as `%20` is, or is meant for just that one, as `%2F` is.
const SENT_BOTH_WAYS: &str = r"!$&'()+,:;=@[\]^{|}~";

/// What to tell the user, if one of a site's rules would keep files back under only one of their spellings.
pub fn find_mistake(routes: &[Route]) -> Option<String> {
    let with_escapes =
        routes.iter().enumerate().filter(|(_, route)| route.matcher.paths_text().contains('%'));
    with_escapes.filter(|(_, route)| !redirects_to_plain_spelling(route)).find_map(|(position, route)| {
        let opening = (position + 1..routes.len()).find(|later| may_let_out_more(&routes[*later], route))?;
        let advice = match &route.matcher.regex {
            Some(regex) => advice_for_regex(&regex.written)?,
            None => advice_for_globs(&route.matcher, &routes[..opening])?,
        };
        Some(format!("{} misses a spelling that reaches the same files; {advice}", route.matcher.name()))
    })
}

/// `None` if it, or another of the rules that come before the root, has the plain spelling of each of its paths.
fn advice_for_globs(matcher: &Matcher, before_root: &[Route]) -> Option<String> {
    let holds_with_it = |other: &&Matcher| {
        other.condition.is_empty() || other.condition.identity() == matcher.condition.identity()
    };
    let others = || before_root.iter().map(|route| &*route.matcher).filter(holds_with_it);
    let mut plain_patterns = matcher.globs.iter().map(|glob| unescaped(&glob.pattern()));
    let missing = plain_patterns.find(|plain| !others().any(|other| other.has_path(plain)))?;
    Some(format!("add {missing:?} to its `path`"))
}

/// `None` if each escape stands beside its sign as an alternative.
fn advice_for_regex(written: &str) -> Option<String> {
    SENT_BOTH_WAYS.chars().find_map(|sign| {
        let escape = percent_encode_byte(sign as u8);
        let plain = if r"$()+[\]^{|}".contains(sign) { format!(r"\{sign}") } else { sign.to_string() };
        let mut rest = written.to_ascii_uppercase();
        for sign in [&plain, &format!("[{sign}]")] {
            rest = rest.replace(&format!("{escape}|{sign}"), "").replace(&format!("{sign}|{escape}"), "");
        }
        rest.contains(escape).then(|| format!("write (?:{escape}|{plain}) for {escape}"))
    })
}

/// Such a rule means to leave that spelling open.
fn redirects_to_plain_spelling(route: &Route) -> bool {
    let Some(to) = route.redirect().map(|redirect| redirect.to.expand(|_| "")) else { return false };
    let path = to.split_once("://").map_or(&*to, |(_, rest)| rest.trim_start_matches(|sign| sign != '/'));
    let has_sign = |start: &str| start.contains(|sign| SENT_BOTH_WAYS.contains(sign));
    fixed_starts(&route.matcher).iter().all(|start| has_sign(start) && path.starts_with(start))
}

/// Whether `later` may get the other spelling of a path of `route`, and answer it from a root as `route` would not.
fn may_let_out_more(later: &Route, route: &Route) -> bool {
    let may_share_paths = || {
        let own = fixed_starts(&route.matcher);
        let is_in_line =
            |start: &String| own.iter().any(|own| own.starts_with(start) || start.starts_with(own));
        fixed_starts(&later.matcher).iter().any(is_in_line)
    };
    let answering = |Route { upstream, own_answer, .. }: &Route| {
        let root = upstream.root.as_ref().map(|root| (root.fingerprint_part(), root.runs_scripts()));
        let rewrite = upstream.rewrite.as_ref().map(|rewrite| rewrite.fingerprint_part());
        (root, rewrite, upstream.maintenance, own_answer.is_some())
    };
    later.upstream.root.is_some()
        && later.own_answer.is_none()
        && may_share_paths()
        && answering(later) != answering(route)
}

/// What stands before the first wildcard in each of its patterns, spelled plainly.
fn fixed_starts(matcher: &Matcher) -> Vec<String> {
    let start = |pattern: &Pattern| unescaped(pattern.as_glob().0.split('*').next().unwrap_or_default());
    matcher.path_patterns().iter().map(start).collect()
}

/// `pattern` has its escapes in upper case.
fn unescaped(pattern: &str) -> String {
    SENT_BOTH_WAYS.chars().fold(pattern.to_owned(), |pattern, sign| {
        pattern.replace(percent_encode_byte(sign as u8), &sign.to_string())
    })
}
