//! The fuzz target for what php-fpm sends.

use bytes::BytesMut;
use http::{HeaderMap, StatusCode};

use super::head::HeadReader;
use super::record::{Decoder, Event};

#[derive(Debug, Default, PartialEq)]
struct Read {
    head: Option<(StatusCode, HeaderMap, Option<u64>)>,
    body: Vec<u8>,
    stderr: Vec<u8>,
    /// Why the reading stopped, unless the input ran out.
    end: Option<String>,
}

/// The first byte is the size of the pieces in which the rest arrives. That must make no difference.
pub fn fastcgi(input: &[u8]) {
    let Some((&size, records)) = input.split_first() else { return };
    assert_eq!(read(records, usize::from(size) + 1), read(records, usize::MAX));
}

fn read(records: &[u8], size: usize) -> Read {
    let mut read = Read::default();
    let mut decoder = Decoder::default();
    let mut reader = HeadReader::default();
    let mut unread = BytesMut::new();
    for piece in records.chunks(size) {
        assert!(unread.len() < 16, "the decoder leaves no more than a record's header");
        unread.extend_from_slice(piece);
        while let Some(event) = decoder.next(&mut unread).transpose() {
            match event {
                Ok(Event::Stderr(text)) => read.stderr.extend(text),
                Ok(Event::Stdout(output)) if read.head.is_some() => read.body.extend(output),
                Ok(Event::Stdout(output)) => match reader.push(output) {
                    Ok(Some(response)) => {
                        let (head, rest) = response.into_parts();
                        assert!(!head.status.is_informational() && !head.headers.contains_key("status"));
                        read.head = Some((head.status, head.headers, rest.stated_length));
                        read.body.extend(rest.start);
                    }
                    Ok(None) => {}
                    Err(error) => return Read { end: Some(error.to_string()), ..read },
                },
                Ok(Event::End) => return Read { end: Some("the request ended".into()), ..read },
                Err(error) => return Read { end: Some(error.to_string()), ..read },
            }
        }
    }
    read
}

#[test]
fn an_answer_with_any_bytes_changed_is_read_the_same_in_any_pieces() {
    let seed = include_bytes!("../../../../fuzz/seeds/fastcgi/page");
    let whole = read(&seed[1..], usize::MAX);
    assert_eq!((&*whole.body, whole.head.map(|head| head.0)), (&b"hello"[..], Some(StatusCode::NOT_FOUND)));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let mut changed = seed.to_vec();
        for _ in 0..random.usize(1..4) {
            changed[random.usize(..seed.len())] = random.u8(..);
        }
        fastcgi(&changed);
    }
}
