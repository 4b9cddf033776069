//! A stored body, wherever its bytes are.

use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;

use super::FileBody;

/// Bodies are kept in pieces of this size, so that filling one never copies what it already has.
pub const SEGMENT: usize = 256 << 10;

#[derive(Clone)]
pub enum Content {
    Whole(Bytes),
    /// Every piece but the last is `SEGMENT` long.
    Segments(Arc<[Bytes]>),
    /// A large file, whose slices are objects of their own.
    Sliced(Slicing),
    /// Still in its file. It is served, and never stored or refreshed.
    File(Arc<FileBody>),
}

#[derive(Clone, Copy, serde::Serialize, serde::Deserialize)]
pub struct Slicing {
    pub length: u64,
    /// Random, and in each slice's key. A refresh keeps it, and a new fetch does not.
    pub id: u64,
}

impl Content {
    pub fn from_segments(mut segments: Vec<Bytes>) -> Self {
        if segments.len() > 1 {
            Self::Segments(segments.into())
        } else {
            Self::Whole(segments.pop().unwrap_or_default())
        }
    }

    pub fn pieces(&self) -> &[Bytes] {
        match self {
            Self::Whole(bytes) => std::slice::from_ref(bytes),
            Self::Segments(segments) => segments,
            Self::Sliced(_) | Self::File(_) => &[],
        }
    }

    pub fn slicing(&self) -> Option<Slicing> {
        if let Self::Sliced(slicing) = self { Some(*slicing) } else { None }
    }

    pub fn len(&self) -> u64 {
        match self {
            Self::Sliced(slicing) => slicing.length,
            Self::File(body) => body.length,
            _ => self.bytes_held(),
        }
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File(_))
    }

    pub fn bytes_held(&self) -> u64 {
        self.pieces().split_last().map_or(0, |(last, full)| full.len() * SEGMENT + last.len()) as u64
    }

    /// As much from the start of `range` as lies in one piece.
    pub fn chunk(&self, range: &Range<u64>) -> Bytes {
        let (piece, start) = match self {
            Self::Sliced(_) | Self::File(_) => return Bytes::new(),
            Self::Whole(bytes) => (bytes, range.start as usize),
            Self::Segments(segments) => {
                (&segments[range.start as usize / SEGMENT], range.start as usize % SEGMENT)
            }
        };
        piece.slice(start..piece.len().min(start + (range.end - range.start) as usize))
    }
}
