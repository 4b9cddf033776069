//! A table whose keys are statuses, such as "404", or classes of them, such as "5xx".

use std::ops::RangeInclusive;

use http::StatusCode;

use super::table::Parsed;

pub type Statuses = RangeInclusive<u16>;

/// Later entries come from a rule, and win over the site's.
#[derive(Clone, Debug)]
pub struct ByStatus<T>(pub Vec<(Statuses, T)>);

impl<T> Default for ByStatus<T> {
    fn default() -> Self {
        Self(vec![])
    }
}

impl<T> ByStatus<T> {
    pub fn get(&self, status: StatusCode) -> Option<&T> {
        self.0.iter().rfind(|(statuses, _)| statuses.contains(&status.as_u16())).map(|(_, value)| value)
    }

    pub fn keys(&self) -> Vec<String> {
        let key = |statuses: &Statuses| match statuses.len() {
            1 => statuses.start().to_string(),
            _ => format!("{}xx", statuses.start() / 100),
        };
        self.0.iter().map(|(statuses, _)| key(statuses)).collect()
    }

    /// Of one table's entries, a status wins over its class.
    pub fn overlay(&mut self, mut entries: Vec<(Statuses, T)>) {
        entries.sort_by_key(|(statuses, _)| statuses.len() == 1);
        self.0.retain(|(old, _)| entries.iter().all(|(new, _)| new != old));
        self.0.extend(entries);
    }
}

pub fn statuses(key: &str, least: u16) -> Parsed<Statuses> {
    let lower = key.trim().to_ascii_lowercase();
    let bound =
        |digits| lower.replace("xx", digits).parse().ok().filter(|status| (least..600).contains(status));
    let range = bound("00").zip(bound("99")).map(|(first, last)| first..=last);
    range.ok_or_else(|| {
        format!(r#"{key:?} is not a status from {least} to 599, such as "404", or a class, such as "5xx""#)
    })
}
