//! Format 1 of an object's file, as `docs/disk.md` describes it. Every byte is under a checksum, and
//! nothing is allocated on the word of a length that has not passed one.

use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use http::{StatusCode, header};
use serde::{Deserialize, Serialize};

use super::folder::Name;
use super::reader::Reader;
use crate::body::{Content, FileBody, SEGMENT, Slicing};
use crate::clock::Time;
use crate::config::Stamp;
use crate::memory::{Budget, Charge, Part};
use crate::net::BlockingCalls;
use crate::policy::Key;
use crate::policy::cache::freshness::FreshnessInfo;
use crate::policy::cache::unstamped;
use crate::policy::cache::vary::Variant;
use crate::policy::headers::fields::{from_text, from_texts, to_text};
use crate::purge::PurgeState;
use crate::store::{Head, Meta, Object, Wanted};

const MAGIC: &[u8; 12] = b"SELVEDGE\x01\0\0\0";
const PREAMBLE: usize = 64;

#[derive(Clone, Copy)]
struct Preamble {
    record_length: u32,
    body_length: u32,
    record_sum: u32,
    body_sum: u32,
    journal: u128,
    checked: u64,
    soft_purged: Time,
}

/// Bytes that need not be UTF-8 are written as the characters U+0000 to U+00FF.
#[derive(Serialize, Deserialize)]
struct Record {
    key: Key,
    site: String,
    host: String,
    target: String,
    tags: String,
    status: u16,
    fields: Vec<(String, String)>,
    terms: FreshnessInfo,
    variant: Option<Box<Variant>>,
    lease: u64,
    compressible: bool,
    own_etag: bool,
    unconfirmed: bool,
    /// Without it, `Location` and its like are as the origin wrote them.
    #[serde(default)]
    visitor_urls: bool,
    #[serde(default)]
    stamp: Stamp,
    slicing: Option<Slicing>,
}

/// A file whose head has been read.
pub struct Opened {
    pub meta: Meta,
    reader: Reader,
    preamble: Preamble,
    slicing: Option<Slicing>,
    has_visitor_urls: bool,
}

/// What goes before the body.
pub fn encode(key: Key, object: &Object, journal: u128) -> io::Result<Vec<u8>> {
    let meta = &object.meta;
    let record = serde_json::to_vec(&Record {
        key,
        site: meta.site.to_string(),
        host: meta.head.host().into(),
        target: meta.head.target().into(),
        tags: to_text(meta.head.tags()),
        status: meta.status.as_u16(),
        fields: meta.head.fields().map(|(name, value)| (name.to_string(), to_text(value))).collect(),
        terms: meta.terms,
        variant: meta.variant.clone(),
        lease: meta.purge_state.lease,
        compressible: meta.compressible,
        own_etag: meta.own_etag,
        unconfirmed: meta.unconfirmed,
        visitor_urls: true,
        stamp: meta.stamp,
        slicing: object.content.slicing(),
    })?;
    let mut body_sum = crc32fast::Hasher::new();
    object.content.pieces().iter().for_each(|piece| body_sum.update(piece));
    let purge_state = meta.purge_state.clone();
    let preamble = Preamble {
        record_length: record.len() as u32,
        body_length: object.content.bytes_held() as u32,
        record_sum: crc32fast::hash(&record),
        body_sum: body_sum.finalize(),
        journal,
        checked: purge_state.checked(),
        soft_purged: purge_state.soft_purged().unwrap_or(Time::NEVER),
    };
    Ok([preamble.to_bytes(), record].concat())
}

/// Reads a whole copy of `size` bytes that another process has sent. Its sequences mean nothing here, so it gets `lease`.
pub fn decode(
    reader: &mut dyn Read,
    key: Key,
    size: u32,
    lease: u64,
    order: u64,
    budget: &Arc<Budget>,
) -> io::Result<Object> {
    let preamble = Preamble::read(reader, size)?;
    let record = Record::read(reader, &preamble, key)?;
    let content = match record.slicing {
        Some(slicing) => Content::Sliced(slicing),
        None => {
            let room = budget.reserve_spare(Part::Bodies, preamble.body_length.into());
            read_body(reader, &preamble, room.ok_or(io::ErrorKind::OutOfMemory)?)?
        }
    };
    let purge_state = PurgeState::resume(lease, lease, preamble.soft_purged());
    Ok(Object::new(record.into_meta(purge_state, order, budget).ok_or_else(damaged)?, content))
}

/// A number that is equal for objects that take each other's place.
pub fn variant_number(meta: &Meta) -> u32 {
    meta.variant
        .as_deref()
        .map_or(0, |variant| crc32fast::hash(&serde_json::to_vec(variant).unwrap_or_default()))
}

impl Opened {
    /// `None` if it was written under another journal. `floor` is a sequence at which it is known to have been alive.
    pub(super) fn read(
        mut reader: Reader,
        name: Name,
        journal: u128,
        floor: u64,
        budget: &Arc<Budget>,
    ) -> io::Result<Option<Self>> {
        let preamble = Preamble::read(&mut reader, name.size)?;
        if preamble.journal != journal {
            return Ok(None);
        }
        let record = Record::read(&mut reader, &preamble, name.id.key)?;
        let purge_state =
            PurgeState::resume(record.lease, preamble.checked.max(floor), preamble.soft_purged());
        let slicing = record.slicing;
        Ok(Some(Self {
            has_visitor_urls: record.visitor_urls,
            meta: record.into_meta(purge_state, name.id.order, budget).ok_or_else(damaged)?,
            reader,
            preamble,
            slicing,
        }))
    }

    pub fn length(&self) -> u64 {
        self.slicing.map_or(self.preamble.body_length.into(), |slicing| slicing.length)
    }

    /// If memory has no room for the body, it stays in the file.
    pub(super) fn into_object(
        mut self,
        wanted: &dyn Wanted,
        budget: &Arc<Budget>,
        reads: (Arc<BlockingCalls>, u64),
    ) -> io::Result<Object> {
        if !self.has_visitor_urls {
            let old = &self.meta.head;
            let mut headers = old.to_map();
            wanted.map_origin_urls(&mut headers);
            self.meta.head = Head::new(old.host(), old.target(), old.tags(), &headers, budget);
        }
        // The head of a sliced file has no body of its own, so it needs no room.
        if let Some(slicing) = self.slicing {
            return Ok(Object::new(self.meta, Content::Sliced(slicing)));
        }
        let Preamble { record_length, body_length, body_sum, .. } = self.preamble;
        let length = body_length as usize;
        let Some(charge) = budget.reserve_spare(Part::Bodies, length as u64) else {
            self.reader.may_block.then_some(()).ok_or(io::ErrorKind::WouldBlock)?;
            let start = PREAMBLE as u64 + u64::from(record_length);
            let body = FileBody::verified(self.reader.file, start, length as u64, body_sum, reads)?
                .ok_or_else(damaged)?;
            return Ok(Object::new(self.meta, Content::File(Arc::new(body))));
        };
        Ok(Object::new(self.meta, read_body(&mut self.reader, &self.preamble, charge)?))
    }

    /// Writes a soft purge that a check has found into the file, durably.
    pub fn record_soft_purge(&self) -> io::Result<()> {
        match self.meta.purge_state.soft_purged().filter(|time| *time != self.preamble.soft_purged) {
            Some(soft_purged) => self
                .reader
                .file
                .write_all_at(&Preamble { soft_purged, ..self.preamble }.to_bytes(), 0)
                .and_then(|()| self.reader.file.sync_data()),
            None => Ok(()),
        }
    }
}

impl Preamble {
    /// `size` is that of the whole file.
    fn read(reader: &mut dyn Read, size: u32) -> io::Result<Self> {
        let mut bytes = [0; PREAMBLE];
        reader.read_exact(&mut bytes)?;
        let fits = |p: &Self| {
            PREAMBLE as u64 + u64::from(p.record_length) + u64::from(p.body_length) == u64::from(size)
        };
        Self::from_bytes(&bytes).filter(fits).ok_or_else(damaged)
    }

    fn soft_purged(&self) -> Option<Time> {
        Some(self.soft_purged).filter(|time| *time != Time::NEVER)
    }

    fn to_bytes(self) -> Vec<u8> {
        let mut bytes = MAGIC.to_vec();
        bytes.extend(
            [self.record_length, self.body_length, self.record_sum, self.body_sum]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        bytes.extend(self.journal.to_le_bytes());
        bytes.extend([self.checked, self.soft_purged.0].map(u64::to_le_bytes).as_flattened());
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        bytes
    }

    fn from_bytes(bytes: &[u8; PREAMBLE]) -> Option<Self> {
        let u32_at = |at: usize| bytes[at..].first_chunk().copied().map(u32::from_le_bytes);
        let u64_at = |at: usize| bytes[at..].first_chunk().copied().map(u64::from_le_bytes);
        (bytes.starts_with(MAGIC) && u32_at(60)? == crc32fast::hash(&bytes[..60])).then_some(())?;
        Some(Self {
            record_length: u32_at(12)?,
            body_length: u32_at(16)?,
            record_sum: u32_at(20)?,
            body_sum: u32_at(24)?,
            journal: u128::from_le_bytes(*bytes[28..].first_chunk()?),
            checked: u64_at(44)?,
            soft_purged: Time(u64_at(52)?),
        })
    }
}

impl Record {
    fn read(reader: &mut dyn Read, preamble: &Preamble, key: Key) -> io::Result<Self> {
        let mut text = vec![0; preamble.record_length as usize];
        reader.read_exact(&mut text)?;
        let record = (crc32fast::hash(&text) == preamble.record_sum)
            .then(|| serde_json::from_slice::<Self>(&text).ok());
        record.flatten().filter(|record| record.key == key).ok_or_else(damaged)
    }

    fn into_meta(mut self, purge_state: PurgeState, order: u64, budget: &Arc<Budget>) -> Option<Meta> {
        let headers = from_texts(&self.fields)?;
        let status = StatusCode::from_u16(self.status).ok()?;
        if self.stamp == Stamp::default() {
            let mut from_origin = headers.clone();
            if self.own_etag {
                from_origin.remove(header::ETAG);
            }
            unstamped::reassess(&mut self.terms, &mut self.stamp, status, &from_origin);
        }
        Some(Meta {
            status,
            stamp: self.stamp,
            head: Head::new(&self.host, &self.target, &from_text(&self.tags), &headers, budget),
            site: self.site.into(),
            terms: self.terms,
            compressible: self.compressible,
            own_etag: self.own_etag,
            unconfirmed: self.unconfirmed,
            variant: self.variant,
            purge_state,
            order,
        })
    }
}

fn read_body(reader: &mut dyn Read, preamble: &Preamble, mut charge: Charge) -> io::Result<Content> {
    let length = preamble.body_length as usize;
    let mut segments = vec![];
    let mut sum = crc32fast::Hasher::new();
    for start in (0..length).step_by(SEGMENT) {
        let mut segment = vec![0; SEGMENT.min(length - start)];
        reader.read_exact(&mut segment)?;
        sum.update(&segment);
        segments.push(charge.split(segment.len() as u64).attach(segment));
    }
    if sum.finalize() == preamble.body_sum { Ok(Content::from_segments(segments)) } else { Err(damaged()) }
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "the file is damaged")
}
