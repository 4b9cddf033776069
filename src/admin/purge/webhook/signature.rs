//! HMAC checks that all signing providers share.

use hmac::{EagerHash, Hmac, KeyInit, Mac};

use crate::clock::Time;
use crate::config::Webhook;

pub const MISMATCH: &str = "the signature does not match; check that the sender has this hook's secret";

/// Compares in constant time.
pub fn is_valid<Hash: EagerHash>(key: &[u8], message: &[&[u8]], signature: &[u8]) -> bool {
    Hmac::<Hash>::new_from_slice(key).is_ok_and(|mut mac| {
        message.iter().for_each(|part| mac.update(part));
        mac.verify_slice(signature).is_ok()
    })
}

/// Checks a signature against each of the hook's secrets.
pub fn check<Hash: EagerHash>(
    hook: &Webhook,
    message: &[&[u8]],
    signature: Option<Vec<u8>>,
) -> Result<(), String> {
    let signature = signature.ok_or("the signature is malformed")?;
    let valid =
        hook.secrets.iter().any(|secret| is_valid::<Hash>(secret.expose().as_bytes(), message, &signature));
    valid.then_some(()).ok_or_else(|| MISMATCH.into())
}

/// The value of `name` in a list such as `t=1, v1=abc`.
pub fn part<'a>(header: &'a str, name: &str) -> Result<&'a str, String> {
    let value = header.split([',', ' ']).find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='));
    value.ok_or_else(|| format!("the signature header has no `{name}=`"))
}

pub fn timestamp(text: &str, millis_per_unit: u64) -> Result<Option<Time>, String> {
    let units: u64 = text.parse().map_err(|_| "the timestamp is not a number")?;
    Ok(Some(Time(units.saturating_mul(millis_per_unit))))
}
