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
    routes.iter().enumerate().find_map(|(position, route)| {
        let advice = advice_for(&route.matcher)?;
        routes[position + 1..].iter().any(|later| may_let_out_more(later, route)).then(|| {
            format!("{} misses a spelling that reaches the same files; {advice}", route.matcher.name())
        })
    })
}

/// `None` if it has both spellings of each of its paths.
fn advice_for(matcher: &Matcher) -> Option<String> {
    let Some(regex) = &matcher.regex else {
        let mut plain_patterns = matcher.globs.iter().map(|glob| unescaped(&glob.pattern()));
        let missing = plain_patterns.find(|plain| !matcher.has_path(plain))?;
        return Some(format!("add {missing:?} to its `path`"));
    };
    SENT_BOTH_WAYS.chars().find_map(|sign| {
        let escape = percent_encode_byte(sign as u8);
        let plain = if r"$()+[\]^{|}".contains(sign) { format!(r"\{sign}") } else { sign.to_string() };
        (regex.written.contains(escape) && !regex.written.contains(&plain))
            .then(|| format!("write (?:{escape}|{plain}) for {escape}"))
    })
}

/// Whether `later` may get the other spelling of a path of `route`, and answer it from a root as `route` would not.
fn may_let_out_more(later: &Route, route: &Route) -> bool {
    let may_have = |pattern: &Pattern| {
        let (glob, _) = pattern.as_glob();
        glob.starts_with('*') || later.matcher.has_path(&unescaped(&glob))
    };
    let answering = |Route { upstream, own_answer, .. }: &Route| {
        let root = upstream.root.as_ref().map(|root| (root.fingerprint_part(), root.runs_scripts()));
        let rewrite = upstream.rewrite.as_ref().map(|rewrite| rewrite.fingerprint_part());
        (root, rewrite, upstream.maintenance, own_answer.is_some())
    };
    later.upstream.root.is_some()
        && later.own_answer.is_none()
        && route.matcher.path_patterns().iter().any(may_have)
        && answering(later) != answering(route)
}

/// `pattern` has its escapes in upper case.
fn unescaped(pattern: &str) -> String {
    SENT_BOTH_WAYS.chars().fold(pattern.to_owned(), |pattern, sign| {
        pattern.replace(percent_encode_byte(sign as u8), &sign.to_string())
    })
}
