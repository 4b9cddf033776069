//! Undoing a body's content coding, within a limit.

use std::borrow::Cow;
use std::io::Read;

use bytes::Bytes;
use http::{HeaderMap, header};

use crate::policy::headers::fields;

/// The most that the edge reads of a body in order to look inside it, before and after decoding.
pub const MAX_INSPECTED: usize = 8 << 20;
/// RFC 9659.
const MAX_ZSTD_WINDOW_BITS: u32 = 23;

#[derive(Debug, PartialEq)]
pub enum Undecoded {
    TooLarge,
    /// It is damaged, or in a coding that we do not know.
    Unreadable,
}

pub fn decoded<'a>(
    headers: &HeaderMap,
    pieces: &'a [Bytes],
    limit: usize,
) -> Result<Cow<'a, [u8]>, Undecoded> {
    if pieces.iter().map(Bytes::len).sum::<usize>() > limit {
        return Err(Undecoded::TooLarge);
    }
    let body = if let [whole] = pieces { Cow::Borrowed(&whole[..]) } else { Cow::Owned(pieces.concat()) };
    let mut codings = fields::list(headers, header::CONTENT_ENCODING)
        .filter(|coding| !coding.eq_ignore_ascii_case(b"identity"));
    let Some(coding) = codings.next().filter(|_| !body.is_empty()) else { return Ok(body) };
    let decoder: Box<dyn Read> = match (&coding.to_ascii_lowercase()[..], codings.next()) {
        (b"gzip" | b"x-gzip", None) => Box::new(flate2::bufread::MultiGzDecoder::new(&body[..])),
        (b"deflate", None) => Box::new(flate2::bufread::ZlibDecoder::new(&body[..])),
        (b"br", None) => Box::new(brotli::Decompressor::new(&body[..], 8192)),
        (b"zstd", None) => {
            let mut decoder = zstd::Decoder::with_buffer(&body[..]).map_err(|_| Undecoded::Unreadable)?;
            decoder.window_log_max(MAX_ZSTD_WINDOW_BITS).map_err(|_| Undecoded::Unreadable)?;
            Box::new(decoder)
        }
        _ => return Err(Undecoded::Unreadable),
    };
    let mut plain = vec![];
    match decoder.take(limit as u64 + 1).read_to_end(&mut plain) {
        Ok(length) if length > limit => Err(Undecoded::TooLarge),
        Ok(_) => Ok(plain.into()),
        Err(_) => Err(Undecoded::Unreadable),
    }
}
