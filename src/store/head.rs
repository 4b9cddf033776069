//! A stored head: the URL, tags and field values in one buffer, and the field names in a list that
//! responses of the same shape share. It holds on to none of the buffers that it was read from.

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use foldhash::HashSet;
use http::{HeaderMap, HeaderName, HeaderValue};
use parking_lot::Mutex;

use crate::memory::{Budget, Part};
use crate::policy::headers::cache_control::SURROGATE_CONTROL;
use crate::policy::headers::conditional::Validators;
use crate::purge::tag_filter;

/// What the allocator, the object and its place in the store cost beyond the head's and body's bytes.
const OBJECT_OVERHEAD: usize = 576;
const MAX_SHARED_SHAPES: usize = 1024;
const MAX_SHARED_SHAPE_BYTES: usize = 4096;

/// A thin pointer, which keeps every object eight bytes smaller.
type Names = Arc<Vec<HeaderName>>;

#[derive(Clone)]
pub struct Head {
    /// Host, target and tags, then each value behind its length, and last the tags' filter.
    bytes: Bytes,
    names: Names,
    target_start: u16,
    tags_start: u32,
    values_start: u32,
    /// How many of the fields clients see; `Surrogate-Control` comes after them.
    shown: u16,
    weight: u32,
}

impl Head {
    pub fn new(host: &str, target: &str, tags: &[u8], headers: &HeaderMap, budget: &Arc<Budget>) -> Self {
        let hidden = headers.get_all(&SURROGATE_CONTROL).iter().map(|value| (&SURROGATE_CONTROL, value));
        let shown = headers.len() - headers.get_all(&SURROGATE_CONTROL).iter().count();
        let values_start = host.len() + target.len() + tags.len();
        let mut bytes = Vec::with_capacity(
            values_start
                + tag_filter::length(tags)
                + headers.values().map(|value| 4 + value.len()).sum::<usize>(),
        );
        for part in [host.as_bytes(), target.as_bytes(), tags] {
            bytes.extend_from_slice(part);
        }
        let mut names = Vec::with_capacity(headers.len());
        for (name, value) in headers.iter().filter(|(name, _)| **name != SURROGATE_CONTROL).chain(hidden) {
            names.push(name.clone());
            bytes.extend_from_slice(&(value.len() as u32).to_le_bytes());
            bytes.extend_from_slice(value.as_bytes());
        }
        bytes.extend(tag_filter::build(tags));
        let (names, names_weight) = share(names);
        let weight = bytes.len() + names_weight + OBJECT_OVERHEAD;
        Self {
            bytes: budget.charge(Part::Bodies, weight as u64).attach(bytes),
            names,
            target_start: host.len() as u16,
            tags_start: (host.len() + target.len()) as u32,
            values_start: values_start as u32,
            shown: shown.try_into().unwrap_or(u16::MAX),
            weight: weight as u32,
        }
    }

    pub fn host(&self) -> &str {
        str::from_utf8(&self.bytes[..self.target_start as usize]).unwrap_or_default()
    }

    pub fn target(&self) -> &str {
        str::from_utf8(&self.bytes[self.target_start as usize..self.tags_start as usize]).unwrap_or_default()
    }

    pub fn tags(&self) -> &[u8] {
        &self.bytes[self.tags_start as usize..self.values_start as usize]
    }

    pub fn tag_filter(&self) -> &[u8] {
        &self.bytes[self.bytes.len() - tag_filter::length(self.tags())..]
    }

    pub fn weight(&self) -> u64 {
        self.weight.into()
    }

    pub fn get(&self, name: &HeaderName) -> Option<&[u8]> {
        self.fields().find(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub fn validators(&self) -> Validators<'_> {
        Validators::from_lookup(|name| self.get(name))
    }

    /// Appends the fields that clients see, without copying their values.
    pub fn show(&self, headers: &mut HeaderMap) {
        self.append(self.shown as usize, headers);
    }

    pub fn to_map(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(self.names.len() + 4);
        self.append(self.names.len(), &mut headers);
        headers
    }

    pub fn fields(&self) -> impl Iterator<Item = (&HeaderName, &[u8])> {
        let mut rest = &self.bytes[self.values_start as usize..];
        self.names.iter().map_while(move |name| {
            let (length, tail) = rest.split_first_chunk()?;
            let (value, tail) = tail.split_at_checked(u32::from_le_bytes(*length) as usize)?;
            rest = tail;
            Some((name, value))
        })
    }

    fn append(&self, count: usize, headers: &mut HeaderMap) {
        let mut end = self.values_start as usize;
        for (name, value) in self.fields().take(count) {
            let start = end + size_of::<u32>();
            end = start + value.len();
            if let Ok(value) = HeaderValue::from_maybe_shared(self.bytes.slice(start..end)) {
                headers.append(name.clone(), value);
            }
        }
    }
}

/// The list in shared form, and what it costs if it could not be shared.
fn share(names: Vec<HeaderName>) -> (Names, usize) {
    static SHAPES: LazyLock<Mutex<HashSet<Names>>> = LazyLock::new(Mutex::default);
    let mut shapes = SHAPES.lock();
    if let Some(shape) = shapes.get(&names) {
        return (shape.clone(), 0);
    }
    let weight = names.iter().map(|name| size_of::<HeaderName>() + name.as_str().len()).sum();
    let shape: Names = names.into();
    if shapes.len() == MAX_SHARED_SHAPES && fastrand::u8(..) == 0 {
        shapes.retain(|shape| Arc::strong_count(shape) > 1);
    }
    let shared =
        shapes.len() < MAX_SHARED_SHAPES && weight <= MAX_SHARED_SHAPE_BYTES && shapes.insert(shape.clone());
    (shape, if shared { 0 } else { weight })
}
