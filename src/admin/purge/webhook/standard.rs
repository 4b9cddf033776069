//! Standard Webhooks, and Svix under its own header names, sign `<id>.<seconds>.<body>`.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::Sha256;

use super::delivery::{Delivery, Sender};
use super::signature;
use crate::clock::Time;
use crate::config::{Webhook, standard_key};

pub const SENDER: Sender = Sender { verify, event_header: None, event_fields: &["type"], idle_events: &[] };

/// Each costs a pass over the body; a rotation needs two.
const MAX_SIGNATURES: usize = 8;

fn verify(delivery: &Delivery, hook: &Webhook) -> Result<Option<Time>, String> {
    let header = |name| {
        delivery.header(&format!("svix-{name}")).or_else(|_| delivery.header(&format!("webhook-{name}")))
    };
    let list = header("signature")?;
    let id = header("id")?;
    let time = header("timestamp")?;
    let message = [id.as_bytes(), b".", time.as_bytes(), b".", &delivery.body];
    let mut offered = list
        .split(' ')
        .filter_map(|entry| STANDARD.decode(entry.strip_prefix("v1,")?).ok())
        .take(MAX_SIGNATURES);
    let keys = || hook.secrets.iter().filter_map(standard_key);
    if !offered.any(|offered| keys().any(|key| signature::is_valid::<Sha256>(&key, &message, &offered))) {
        return Err(signature::MISMATCH.into());
    }
    signature::timestamp(time, 1000)
}
