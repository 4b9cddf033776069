//! Paths that differ only in how they are escaped. `/bücher`, `/b%C3%BCcher` and `/b%c3%bccher` are one path.

use std::borrow::Cow;

use percent_encoding::percent_encode_byte;

/// One byte of a path, however it was written.
#[derive(PartialEq)]
enum Unit {
    Plain(u8),
    /// An escape, or a byte beyond ASCII, which browsers escape.
    Escaped(u8),
}

/// Each unit, with the offset at which it ends.
fn units(path: &str) -> impl Iterator<Item = (Unit, usize)> {
    let mut offset = 0;
    std::iter::from_fn(move || {
        let mut decoded = [0];
        let (unit, length) = match &path.as_bytes()[offset..] {
            [] => return None,
            [b'%', high, low, ..] if hex::decode_to_slice([*high, *low], &mut decoded).is_ok() => {
                (Unit::Escaped(decoded[0]), 3)
            }
            [byte, ..] if byte.is_ascii() => (Unit::Plain(*byte), 1),
            [byte, ..] => (Unit::Escaped(*byte), 1),
        };
        offset += length;
        Some((unit, offset))
    })
}

/// The bytes that browsers would send as escapes.
pub fn escaped_bytes(path: &str) -> impl Iterator<Item = u8> {
    units(path).filter_map(|(unit, _)| match unit {
        Unit::Escaped(byte) => Some(byte),
        Unit::Plain(_) => None,
    })
}

/// As browsers write it, with escapes in upper case.
#[inline]
pub fn upper_case(path: &str) -> Cow<'_, str> {
    if path.bytes().all(|byte| byte.is_ascii() && byte != b'%') {
        path.into()
    } else {
        respelled(path, str::to_owned).into()
    }
}

/// As WordPress and some other applications write it.
pub fn lower_case(path: &str) -> String {
    respelled(path, str::to_ascii_lowercase)
}

fn respelled(path: &str, in_case: fn(&str) -> String) -> String {
    let mut text = String::with_capacity(path.len());
    for (unit, _) in units(path) {
        match unit {
            Unit::Plain(byte) => text.push(byte.into()),
            Unit::Escaped(byte) => text.push_str(&in_case(percent_encode_byte(byte))),
        }
    }
    text
}

/// What follows `prefix` in `path`, as it was written.
pub fn strip_prefix<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    let mut of_path = units(path);
    let mut end = 0;
    for (wanted, _) in units(prefix) {
        (_, end) = of_path.next().filter(|(unit, _)| *unit == wanted)?;
    }
    path.get(end..)
}

#[test]
fn every_way_to_escape_a_path_is_that_path_and_an_escaped_slash_is_no_slash() {
    let spellings = ["/bücher/%2f%", "/b%C3%BCcher/%2F%", "/b%c3%Bccher/%2f%"];
    assert_eq!(spellings.map(upper_case), ["/b%C3%BCcher/%2F%"; 3]);
    assert_eq!(spellings.map(lower_case), ["/b%c3%bccher/%2f%"; 3]);
    assert_eq!(
        spellings.map(|path| strip_prefix(path, "/b%C3%bccher/")),
        [Some("%2f%"), Some("%2F%"), Some("%2f%")]
    );
    assert_eq!([strip_prefix("/a%2Fb", "/a/"), strip_prefix("/ü", "/%C3")], [None; 2]);
}
