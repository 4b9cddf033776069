//! One copy on the socket: a label, the copy as a file on disk would have it, and then its compressed bodies.
//! The label has every length, so a copy that cannot be read is passed over. Both ends may be different releases.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::memory::{Budget, Part};
use crate::policy::Key;
use crate::policy::headers::encoding::Coding;
use crate::store::Object;
use crate::store::disk::format;

const MAX_LABEL: u32 = 64 << 10;

#[derive(Serialize, Deserialize)]
pub struct Label {
    pub key: Key,
    pub order: u64,
    /// It has no file on the sender's disk.
    pub is_unwritten: bool,
    demand: u8,
    size: u32,
    /// Each coding that has been tried, with its body's length if it gained anything.
    codings: Vec<(String, Option<u32>)>,
}

pub fn write(out: &mut impl Write, key: Key, object: &Object, is_unwritten: bool) -> io::Result<()> {
    let head = format::encode(key, object, 0)?;
    let Ok(size) = u32::try_from(head.len() as u64 + object.content.bytes_held()) else { return Ok(()) };
    let tried = |coding: Coding| Some((coding, object.encodings.get()?.bodies[coding as usize].get()?));
    let encoded: Vec<(Coding, &Option<Bytes>)> = Coding::ALL.into_iter().filter_map(tried).collect();
    let length = |body: &Option<Bytes>| body.as_ref().map(|body| body.len() as u32);
    let label = serde_json::to_vec(&Label {
        key,
        order: object.meta.order,
        is_unwritten,
        demand: object.demand.load(Relaxed),
        size,
        codings: encoded.iter().map(|(coding, body)| (coding.token().into(), length(body))).collect(),
    })?;
    out.write_all(&(label.len() as u32).to_le_bytes())?;
    out.write_all(&label)?;
    out.write_all(&head)?;
    let compressed = encoded.iter().filter_map(|(_, body)| body.as_ref());
    object.content.pieces().iter().chain(compressed).try_for_each(|piece| out.write_all(piece))
}

impl Label {
    pub fn read(input: &mut impl Read) -> io::Result<Self> {
        read_json(input, MAX_LABEL)
    }

    /// Reads all that follows the label. `None` if it cannot be understood, or memory has no room for it.
    pub fn read_copy(
        &self,
        input: &mut impl Read,
        lease: u64,
        order: u64,
        budget: &Arc<Budget>,
    ) -> io::Result<Option<Object>> {
        let decode =
            |part: &mut dyn Read| format::decode(part, self.key, self.size, lease, order, budget).ok();
        let object = within(input, self.size, decode)?;
        for (token, length) in &self.codings {
            let coding = Coding::ALL.into_iter().find(|coding| coding.token() == token);
            let attach = |part: &mut dyn Read| {
                let (object, coding) = object.as_ref().zip(coding)?;
                let body = match length {
                    Some(length) => Some(read_bytes(part, *length, budget)?),
                    None => None,
                };
                let encodings = object.encodings.get_or_init(Box::default);
                encodings.started.fetch_or(1 << coding as u8, SeqCst);
                encodings.bodies[coding as usize].set(body).ok()
            };
            within(input, length.unwrap_or(0), attach)?;
        }
        Ok(object.inspect(|object| object.demand.store(self.demand, Relaxed)))
    }
}

/// Lets `read` have the next `length` bytes, and passes over those that it leaves.
fn within<T>(input: &mut impl Read, length: u32, read: impl FnOnce(&mut dyn Read) -> T) -> io::Result<T> {
    let mut part = input.take(length.into());
    let result = read(&mut part);
    io::copy(&mut part, &mut io::sink())?;
    if part.limit() == 0 { Ok(result) } else { Err(io::ErrorKind::UnexpectedEof.into()) }
}

fn read_bytes(input: &mut dyn Read, length: u32, budget: &Arc<Budget>) -> Option<Bytes> {
    let charge = budget.reserve_spare(Part::Bodies, length.into())?;
    let mut bytes = vec![0; length as usize];
    input.read_exact(&mut bytes).ok()?;
    Some(charge.attach(bytes))
}

fn read_json<T: DeserializeOwned>(input: &mut impl Read, most: u32) -> io::Result<T> {
    let mut length = [0; 4];
    input.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length)).filter(|length| *length <= most);
    let mut text = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    input.read_exact(&mut text)?;
    Ok(serde_json::from_slice(&text)?)
}
