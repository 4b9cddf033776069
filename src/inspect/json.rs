//! Reading JSON as people and their programs send it, in bounded memory.

use std::borrow::Cow;
use std::sync::Arc;

use serde_json::Value;

use crate::memory::{Budget, Charge, Part};
use crate::observe::Reason;

/// The most that the objects, lists and values of a purge or a webhook may take once they are parsed, beside their text.
const MAX_STRUCTURE: u64 = 24 << 20;

/// A parsed body, which is in the memory account for as long as it lives.
pub struct Parsed {
    pub value: Value,
    _charge: Charge,
}

/// About what `json` takes once it is parsed, if that is within the limit for a request's body.
pub fn parsed_size(json: &[u8]) -> Result<u64, String> {
    let (structure, text) = structure_and_text(json);
    if structure > MAX_STRUCTURE {
        return Err("it has too many parts to read: more than about 30,000 objects or 500,000 values".into());
    }
    Ok(structure + text)
}

/// The bytes that each takes once it is parsed. A few bytes can make an object, which takes hundreds.
fn structure_and_text(json: &[u8]) -> (u64, u64) {
    let mut structure = 0;
    let mut text = 0;
    let mut in_string = false;
    let mut is_escaped = false;
    for byte in json {
        text += u64::from(in_string);
        match byte {
            _ if std::mem::take(&mut is_escaped) => {}
            b'\\' => is_escaped = true,
            b'"' => in_string = !in_string,
            _ if in_string => {}
            b'{' => structure += 640,
            b'[' => structure += 128,
            b',' | b':' => structure += 48,
            _ => {}
        }
    }
    (structure, text)
}

/// Reads a JSON object as people send it.
pub fn parse_json<T: serde::de::DeserializeOwned>(body: &[u8]) -> Result<T, String> {
    let text = str::from_utf8(body).map_err(|_| "the body is not UTF-8 text")?;
    // serde would also read a list, as the fields in order.
    let object = Some(text.trim_start_matches('\u{feff}')).filter(|text| text.trim_start().starts_with('{'));
    let object = object.ok_or("the body is not a JSON object, which starts with {")?;
    parsed_size(body).map_err(|error| format!("cannot read the body: {error}"))?;
    serde_json::from_str(&without_lone_surrogates(object))
        .map_err(|error| format!("cannot read the body: {error}"))
}

/// JavaScript escapes half of an emoji when a text is cut between its halves, and serde refuses that.
pub fn without_lone_surrogates(json: &str) -> Cow<'_, str> {
    if !json.contains("\\ud") && !json.contains("\\uD") {
        return json.into();
    }
    let half = |text: &str, range: std::ops::Range<u16>| {
        text.strip_prefix("\\u")
            .and_then(|rest| u16::from_str_radix(rest.get(..4)?, 16).ok())
            .is_some_and(|unit| range.contains(&unit))
    };
    let mut out = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(at) = rest.find('\\') {
        out.push_str(&rest[..at]);
        rest = &rest[at..];
        let (length, replacement) = if half(rest, 0xd800..0xdc00) && half(&rest[6..], 0xdc00..0xe000) {
            (12, None)
        } else if half(rest, 0xd800..0xe000) {
            (6, Some("\\ufffd"))
        } else {
            (rest.ceil_char_boundary(2), None)
        };
        out.push_str(replacement.unwrap_or(&rest[..length]));
        rest = &rest[length..];
    }
    (out + rest).into()
}

/// Reads an origin's JSON, of any shape, if there is room for it.
pub fn parse_value(body: &[u8], budget: &Arc<Budget>) -> Result<Parsed, Reason> {
    let (structure, text) = structure_and_text(body);
    let _charge = budget.reserve(Part::Downloads, structure + text).ok_or(Reason::MemoryFull)?;
    let json = String::from_utf8_lossy(body);
    let value = serde_json::from_str(&without_lone_surrogates(json.trim_start_matches('\u{feff}')));
    Ok(Parsed { value: value.map_err(|_| Reason::UnreadableBody)?, _charge })
}

pub fn is_json(media_type: &str) -> bool {
    media_type.ends_with("/json") || media_type.ends_with("+json")
}
