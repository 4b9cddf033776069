//! One delivery of a webhook, and what a provider must say about its own.

use bytes::Bytes;
use http::request::Parts;

use crate::clock::Time;
use crate::config::Webhook;

#[derive(Clone)]
pub struct Delivery {
    pub request: Parts,
    pub body: Bytes,
}

/// What differs between providers.
pub struct Sender {
    /// The time of signing, if the scheme has one; or why the delivery is not authentic.
    pub verify: fn(&Delivery, &Webhook) -> Result<Option<Time>, String>,
    pub event_header: Option<&'static str>,
    /// Where the payload names the event otherwise.
    pub event_fields: &'static [&'static str],
    /// Events that change nothing that is published.
    pub idle_events: &'static [&'static str],
}

impl Delivery {
    pub fn header(&self, name: &str) -> Result<&str, String> {
        let value = self.request.headers.get(name).and_then(|value| value.to_str().ok());
        value
            .map(str::trim)
            .ok_or_else(|| format!("the delivery has no {name} header; is the secret set in the sender?"))
    }
}
