//! One interface over the three compressors.

use std::io::{self, Write};

use crate::policy::headers::encoding::Coding;

pub enum Encoder {
    Brotli(Box<brotli::CompressorWriter<Vec<u8>>>),
    Zstd(zstd::Encoder<'static, Vec<u8>>),
    Gzip(flate2::write::GzEncoder<Vec<u8>>),
}

impl Encoder {
    /// About what each kind holds, in bytes.
    pub const THOROUGH_MEMORY: u64 = 4 << 20;
    pub const QUICK_MEMORY: u64 = 768 << 10;

    /// For a body that is compressed once and kept. Past these levels, time grows much faster than size shrinks.
    pub fn thorough(coding: Coding, length: u64) -> io::Result<Self> {
        // zstd's window stays under the 8 MiB that RFC 9659 allows.
        let mut encoder = Self::new(coding, [5, 6, 6], 20)?;
        if let Self::Zstd(zstd) = &mut encoder {
            zstd.set_pledged_src_size(Some(length))?;
        }
        Ok(encoder)
    }

    /// For a body that is compressed on a serving thread as it passes. It is quick, and holds little memory.
    pub fn quick(coding: Coding) -> io::Result<Self> {
        Self::new(coding, [2, 1, 3], 17)
    }

    fn new(coding: Coding, levels: [u32; Coding::ALL.len()], window_bits: u32) -> io::Result<Self> {
        let level = levels[coding as usize];
        Ok(match coding {
            Coding::Brotli => {
                Self::Brotli(Box::new(brotli::CompressorWriter::new(vec![], 8192, level, window_bits)))
            }
            Coding::Zstd => {
                let mut encoder = zstd::Encoder::new(vec![], level as i32)?;
                encoder.window_log(window_bits)?;
                Self::Zstd(encoder)
            }
            Coding::Gzip => {
                Self::Gzip(flate2::write::GzEncoder::new(vec![], flate2::Compression::new(level)))
            }
        })
    }

    pub fn write(&mut self, data: &[u8]) -> io::Result<()> {
        match self {
            Self::Brotli(encoder) => encoder.write_all(data),
            Self::Zstd(encoder) => encoder.write_all(data),
            Self::Gzip(encoder) => encoder.write_all(data),
        }
    }

    /// Output from which all that was written so far can be decoded.
    pub fn flush(&mut self) -> io::Result<Vec<u8>> {
        Ok(std::mem::take(match self {
            Self::Brotli(encoder) => encoder.flush().map(|()| encoder.get_mut())?,
            Self::Zstd(encoder) => encoder.flush().map(|()| encoder.get_mut())?,
            Self::Gzip(encoder) => encoder.flush().map(|()| encoder.get_mut())?,
        }))
    }

    pub fn finish(self) -> io::Result<Vec<u8>> {
        match self {
            Self::Brotli(encoder) => Ok(encoder.into_inner()),
            Self::Zstd(encoder) => encoder.finish(),
            Self::Gzip(encoder) => encoder.finish(),
        }
    }
}
