//! Who may ask for a site or for a rule's paths, how often, and with how large a body. Unlike other settings these hold
//! for every spelling of a path, whichever rule is in force.

use std::sync::Arc;

use ipnet::IpNet;

use super::forward_auth::ForwardAuth;
use super::guard_paths::GuardPaths;
use super::passwords::Passwords;
use crate::config::matching::matcher::Matcher;
use crate::config::matching::test::{Field, Test};
use crate::config::read::table::{Result, Table};
use crate::config::read::values;

#[derive(Debug)]
pub struct Guard {
    pub matcher: Arc<Matcher>,
    pub paths: GuardPaths,
    /// What it adds to the key, if its condition reads a header. The rest of what conditions read is in the key already,
    /// or is left out of fetches for the store.
    pub key_part: Option<String>,
    /// When empty, every address is allowed.
    pub allow: Vec<IpNet>,
    pub deny: Vec<IpNet>,
    pub passwords: Option<Passwords>,
    pub check: Option<Arc<ForwardAuth>>,
    /// One of `allow`, `passwords` and `check` is enough.
    pub satisfy_any: bool,
    /// Whether `allow` and `deny` make responses private.
    pub marks_private: bool,
    pub lifts: Lifts,
    /// Only a rule's has these two. They stand in place of the site's.
    pub rate: Option<Rate>,
    pub request_body: Option<u64>,
}

/// The kinds of guard that a rule lifts from its site and from the rules after it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Lifts {
    pub allow: bool,
    pub passwords: bool,
    pub check: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Rate {
    /// The same after a reload that leaves its rule's paths, condition and rate as they were.
    pub id: [u8; 8],
    pub per_second: f64,
    pub burst: usize,
}

impl Guard {
    /// `rule` is `None` for the site's own table. `marks_private` is the site's.
    pub fn read(
        table: &mut Table<'_>,
        rule: Option<&Arc<Matcher>>,
        site: &str,
        marks_private: bool,
    ) -> Result<Option<Self>> {
        let is_rule = rule.is_some();
        let matcher = &rule.cloned().unwrap_or_default();
        let identity = matcher.identity();
        let (allow, allows_all) = read_allow(table)?;
        let deny = read_deny(table, &allow)?;
        let lifts = Lifts {
            allow: allows_all,
            passwords: table.is_off("basic_auth"),
            check: table.is_off("forward_auth"),
        };
        let passwords = if lifts.passwords { None } else { read_passwords(table)? };
        let check =
            if lifts.check { None } else { ForwardAuth::read(table, &format!("{site}\n{identity}"))? };
        let satisfy_any =
            table.get("satisfy", |text| values::choice(text, &[("all", false), ("any", true)]))?;
        let kinds = [!allow.is_empty(), passwords.is_some(), check.is_some()];
        if satisfy_any == Some(true) && kinds.into_iter().filter(|is_set| *is_set).count() < 2 {
            return Err(
                table.error("satisfy", "needs two of `allow`, `basic_auth` and `forward_auth` beside it")
            );
        }
        let own_marks_private = table.get("mark_private", values::flag)?;
        if is_rule && own_marks_private.is_some() && allow.is_empty() && deny.is_empty() {
            return Err(table.error("mark_private", "on a rule it has no effect without `allow` or `deny`"));
        }
        let mut rate = None;
        let mut request_body = None;
        if is_rule {
            rate = read_rate(table)?.map(|(per_second, burst)| Rate {
                id: values::digest(&format!("{identity}\n{per_second} {burst}")),
                per_second,
                burst,
            });
            request_body = table.get("request_body", values::size)?;
        }
        let lifts = if is_rule { lifts } else { Lifts::default() };
        let is_set = kinds.contains(&true) || !deny.is_empty() || lifts != Lifts::default();
        if !is_set && rate.is_none() && request_body.is_none() {
            return Ok(None);
        }
        let reads_header = matcher
            .condition
            .when
            .iter()
            .flatten()
            .any(|test| matches!(test, Test::Text(Field::Header(_), _)));
        Ok(Some(Self {
            matcher: matcher.clone(),
            paths: GuardPaths::of(matcher).map_err(|message| table.error("path_regex", message))?,
            key_part: reads_header.then(|| matcher.identity()),
            allow,
            deny,
            passwords,
            check: check.map(Arc::new),
            satisfy_any: satisfy_any.unwrap_or(false),
            marks_private: own_marks_private.unwrap_or(marks_private),
            lifts,
            rate,
            request_body,
        }))
    }

    /// Whether it may keep anyone out. A rate or a size alone does not.
    pub fn restricts(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty() || self.passwords.is_some() || self.check.is_some()
    }
}

impl Lifts {
    pub fn and(self, other: Self) -> Self {
        Self {
            allow: self.allow || other.allow,
            passwords: self.passwords || other.passwords,
            check: self.check || other.check,
        }
    }
}

/// Requests a second, and how many at once.
pub fn read_rate(table: &mut Table<'_>) -> Result<Option<(f64, usize)>> {
    let rate = table.get("rate_limit", |text| values::number_in(text, 0.001, 1e6))?;
    let burst = table.get("rate_burst", values::positive_count)?;
    if rate.is_none() && burst.is_some() {
        return Err(table.error("rate_burst", "has no effect without `rate_limit`"));
    }
    Ok(rate.map(|rate| (rate, burst.unwrap_or((rate * 5.0).ceil() as usize))))
}

/// The networks, and whether it is `"all"`.
fn read_allow(table: &mut Table<'_>) -> Result<(Vec<IpNet>, bool)> {
    let network_or_all = |text: &str| if text == "all" { Ok(None) } else { values::network(text).map(Some) };
    match table.list("allow", network_or_all)?.as_deref() {
        None => Ok((vec![], false)),
        Some([None]) => Ok((vec![], true)),
        Some([]) => {
            let advice = r#"is empty; leave it out to allow everyone, or write deny = ["0.0.0.0/0", "::/0"] to allow nobody"#;
            Err(table.error("allow", advice))
        }
        Some(listed) => match listed.iter().copied().collect() {
            Some(networks) => Ok((networks, false)),
            None => Err(table.error("allow", r#""all" stands alone"#)),
        },
    }
}

fn read_deny(table: &mut Table<'_>, allow: &[IpNet]) -> Result<Vec<IpNet>> {
    let deny = table.list("deny", values::network)?.unwrap_or_default();
    // In nginx, a list of allowed addresses ends with `deny all`.
    let is_denied =
        |allowed: &&IpNet| deny.iter().any(|denied| denied.prefix_len() == 0 && denied.contains(*allowed));
    if let Some(allowed) = allow.iter().find(is_denied) {
        let advice = "`deny` wins, and `allow` alone already refuses everyone else";
        return Err(table.error("deny", format_args!("covers all of {allowed} in `allow`; {advice}")));
    }
    Ok(deny)
}

fn read_passwords(table: &mut Table<'_>) -> Result<Option<Passwords>> {
    let path = table.path_parser();
    let is_given = table.is_reference("basic_auth");
    table.get("basic_auth", |text| match text {
        // A variable may hold either a file's path or its lines.
        lines if lines.contains(':') && is_given => Passwords::parse(lines),
        login if login.contains(':') => {
            Err("is a file's path, not a login; make one with `htpasswd -B -c FILE NAME`".into())
        }
        file => Passwords::read(&path(file)?),
    })
}
