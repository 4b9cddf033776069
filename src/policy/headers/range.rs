//! Byte ranges (RFC 9110, 14). A request for several gets the whole body, as the RFC allows.

use std::ops::Range;

use http::{HeaderMap, HeaderValue, header};

use super::fields::{self, number};

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    Whole,
    Part(Range<u64>),
    Unsatisfiable,
}

/// What a `Range` value selects of a body of `length` bytes. An invalid one is ignored.
pub fn select(value: &[u8], length: u64) -> Selection {
    let Some((_, set)) =
        fields::split_once(value, b'=').filter(|(unit, _)| unit.eq_ignore_ascii_case(b"bytes"))
    else {
        return Selection::Whole;
    };
    let Some(mut ranges) = fields::members(set).map(|spec| resolve(spec, length)).collect::<Option<Vec<_>>>()
    else {
        return Selection::Whole;
    };
    if ranges.is_empty() || length == 0 {
        return Selection::Whole;
    }
    ranges.retain(|range| !range.is_empty());
    match ranges.pop() {
        None => Selection::Unsatisfiable,
        Some(only) if ranges.is_empty() => Selection::Part(only),
        Some(_) => Selection::Whole,
    }
}

fn resolve(spec: &[u8], length: u64) -> Option<Range<u64>> {
    match fields::split_once(spec, b'-')? {
        (b"", suffix) => Some(length.saturating_sub(number(suffix)?)..length),
        (first, b"") => Some(number(first)?..length),
        (first, last) => {
            let first = number(first)?;
            let last = number(last)?;
            (first <= last).then(|| first..last.saturating_add(1).min(length))
        }
    }
}

/// The part that a 206 holds, and the length of the whole.
pub fn content_range(response: &HeaderMap) -> Option<(Range<u64>, u64)> {
    let value = response.get(header::CONTENT_RANGE)?.as_bytes().strip_prefix(b"bytes ")?;
    let (part, length) = fields::split_once(value, b'/')?;
    let (first, last) = fields::split_once(part, b'-')?;
    let first = number(first)?;
    let last = number(last)?;
    let length = number(length)?;
    (first <= last && last < length).then(|| (first..last + 1, length))
}

pub fn content_range_value(part: Option<&Range<u64>>, length: u64) -> HeaderValue {
    fields::text_value(match part {
        Some(part) => format!("bytes {}-{}/{length}", part.start, part.end - 1),
        None => format!("bytes */{length}"),
    })
}

pub fn range_value(part: &Range<u64>) -> HeaderValue {
    fields::text_value(format!("bytes={}-{}", part.start, part.end - 1))
}
