//! Sanity signs `<timestamp>.<body>`.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use sha2::Sha256;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::Webhook;

pub const SENDER: Sender =
    Sender { verify, event_header: Some("sanity-operation"), event_fields: &[], idle_events: &[] };

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let header = delivery.header("sanity-webhook-signature")?;
    let time = signature::part(header, "t")?;
    let offered = URL_SAFE_NO_PAD.decode(signature::part(header, "v1")?).ok();
    signature::check::<Sha256>(hook, &[time.as_bytes(), b".", &delivery.body], offered)?;
    signature::timestamp(time, 1)
}
