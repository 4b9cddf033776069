//! Contentful signs the method, the path, a list of headers and the body.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use sha2::Sha256;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::Webhook;

pub const SENDER: Sender = Sender {
    verify,
    event_header: Some("x-contentful-topic"),
    event_fields: &[],
    idle_events: &["create", "save", "auto_save"],
};

const TIMESTAMP: &str = "x-contentful-timestamp";
/// What JavaScript's `encodeURIComponent` escapes,
const COMPONENT: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'!')
    .remove(b'~')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');
/// and its `encodeURI`.
const URI: &AsciiSet = &COMPONENT
    .remove(b';')
    .remove(b',')
    .remove(b'/')
    .remove(b'?')
    .remove(b':')
    .remove(b'@')
    .remove(b'&')
    .remove(b'=')
    .remove(b'+')
    .remove(b'$')
    .remove(b'#');

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let offered = hex::decode(delivery.header("x-contentful-signature")?).ok();
    let mut names: Vec<_> = delivery
        .header("x-contentful-signed-headers")?
        .split(',')
        .map(|name| name.trim().to_ascii_lowercase())
        .collect();
    names.sort();
    names.dedup();
    if !names.iter().any(|name| name == TIMESTAMP) {
        return Err("the timestamp is not among the signed headers".into());
    }
    let line = |name: &String| {
        let value = delivery
            .request
            .headers
            .get(name)
            .ok_or_else(|| format!("the signed header {name:?} is missing"))?;
        Ok([name.as_bytes(), b":", value.as_bytes().trim_ascii()].concat())
    };
    let headers = names.iter().map(line).collect::<Result<Vec<_>, String>>()?.join(&b';');
    let uri = &delivery.request.uri;
    let target = match uri.query().filter(|query| !query.is_empty()) {
        Some(query) => format!("{}?{}", uri.path(), utf8_percent_encode(query, COMPONENT)),
        None => uri.path().to_owned(),
    };
    let start = format!("{}\n{}\n", delivery.request.method, utf8_percent_encode(&target, URI));
    signature::check::<Sha256>(hook, &[start.as_bytes(), &headers, b"\n", &delivery.body], offered)?;
    signature::timestamp(delivery.header(TIMESTAMP)?, 1)
}
