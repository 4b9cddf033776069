//! Seeded properties of the parsers.

use http::{HeaderMap, HeaderName, HeaderValue, header};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Host;
use super::cache::vary;
use super::headers::cache_control::{Binding, Directives};
use super::headers::range::{self, Selection};
use super::headers::{encoding, fields, tags};

fn headers(name: HeaderName, lines: impl IntoIterator<Item = impl AsRef<[u8]>>) -> HeaderMap {
    lines
        .into_iter()
        .filter_map(|line| Some((name.clone(), HeaderValue::from_bytes(line.as_ref()).ok()?)))
        .collect()
}

/// The same members in another order and letter case, spaced differently and split over lines.
fn respelled(members: &[String], seed: u64) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut members = members.to_vec();
    let mut lines = vec![String::new()];
    random.shuffle(&mut members);
    for member in members {
        let member = if random.bool() { member.to_ascii_uppercase() } else { member };
        lines.last_mut().unwrap().push_str(&(member + [",", " , ", ",\t", ",,"][random.usize(..4)]));
        lines.extend(random.bool().then(String::new));
    }
    lines
}

const DIRECTIVE: &str =
    "(max-age|s-maxage|stale-if-error)=[0-9]{1,12}|public|private|no-store|no-cache|immutable|x-[a-z]{1,5}";
const NOISE: &str =
    "([,;=\"\\\\ *+/:.-]|[0-9]{1,25}|max-age|private|no-cache|bytes|q|gzip|GMT|Mon|Jan|é|\\[|\\]){0,24}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn cache_control_means_the_same_however_it_is_spelled(members in vec(DIRECTIVE, 0..8), seed: u64) {
        let plain = Directives::of(&headers(header::CACHE_CONTROL, [members.join(", ")]));
        let shortest = members.iter().filter_map(|member| member.strip_prefix("max-age=")?.parse::<u64>().ok()).min();
        prop_assert_eq!(plain.max_age.map(u64::from), shortest.map(|seconds| seconds.min(1 << 31)));
        prop_assert_eq!(plain.private, members.iter().any(|member| member == "private"));
        prop_assert_eq!(plain, Directives::of(&headers(header::CACHE_CONTROL, respelled(&members, seed))));
    }

    #[test]
    fn quoted_text_is_never_a_directive(members in vec(DIRECTIVE, 0..8)) {
        let quoted = format!("note=\"\\\", {}\"", members.join(", "));
        prop_assert_eq!(Directives::of(&headers(header::CACHE_CONTROL, [quoted])), Directives::default());
    }

    #[test]
    fn nothing_before_it_hides_private(noise in NOISE) {
        let directives = Directives::of(&headers(header::CACHE_CONTROL, [format!("{noise}, private")]));
        prop_assert!(directives.private);
    }

    #[test]
    fn vary_names_the_same_fields_however_it_is_spelled(mut names in vec("[a-c]{1,2}", 0..6), seed: u64) {
        let parsed = vary::names(&headers(header::VARY, respelled(&names, seed))).unwrap();
        names.push("*".into());
        prop_assert_eq!(vary::names(&headers(header::VARY, respelled(&names, seed))), None);
        names.pop();
        names.sort();
        names.dedup();
        prop_assert_eq!(parsed.iter().map(HeaderName::as_str).collect::<Vec<_>>(), names);
    }

    #[test]
    fn a_range_selects_exactly_the_bytes_that_it_names(first: Option<u8>, last: Option<u8>, length in 1..300u64) {
        let text = |bound: Option<u8>| bound.map(|bound| bound.to_string()).unwrap_or_default();
        let named = |at: &u64| match (first.map(u64::from), last.map(u64::from)) {
            (Some(first), last) => *at >= first && last.is_none_or(|last| *at <= last),
            (None, suffix) => at + suffix.unwrap() >= length,
        };
        let valid = (first.is_some() || last.is_some()) && first.zip(last).is_none_or(|(first, last)| first <= last);
        let expected = match valid.then(|| (0..length).filter(named).collect::<Vec<_>>()).as_deref() {
            None => Selection::Whole,
            Some([]) => Selection::Unsatisfiable,
            Some(bytes) => Selection::Part(bytes[0]..bytes[bytes.len() - 1] + 1),
        };
        prop_assert_eq!(range::select(format!("Bytes={}-{}", text(first), text(last)).as_bytes(), length), expected);
    }

    #[test]
    fn a_selected_range_lies_within_the_body(set in "([0-9]{0,22}-[0-9]{0,22},? ?){0,3}", length: u64) {
        if let Selection::Part(part) = range::select(format!("bytes={set}").as_bytes(), length) {
            prop_assert!(part.start < part.end && part.end <= length);
            let described = headers(header::CONTENT_RANGE, [range::content_range_value(Some(&part), length)]);
            prop_assert_eq!(range::content_range(&described), Some((part, length)));
        }
    }

    #[test]
    fn a_date_survives_any_letter_case(seconds in 0..253_402_300_799u64, upper: bool) {
        let time = crate::clock::Time(seconds * 1000);
        let text = fields::date_value(time).as_bytes().to_vec();
        prop_assert_eq!(fields::date(&if upper { text.to_ascii_uppercase() } else { text.to_ascii_lowercase() }), Some(time));
    }

    #[test]
    fn noise_gives_well_formed_results(noise in NOISE) {
        let names = ["cache-control", "cdn-cache-control", "surrogate-control", "vary", "xkey", "cache-groups", "accept-encoding"];
        let map: HeaderMap = names.map(|name| (HeaderName::from_static(name), fields::text_value(noise.clone()))).into_iter().collect();
        prop_assert!(Binding::of(&map).directives.max_age.is_none_or(|seconds| seconds <= 1 << 31));
        prop_assert!(!encoding::accepts_gzip(&map) || noise.contains(['g', '*']));
        prop_assert!(tags::each(&tags::Tags::of(&map, &[], b"").0).all(|tag| tag == tag.trim_ascii()));
        prop_assert!(fields::date(noise.as_bytes()).is_none());
        if let Some(host) = Host::parse(&noise, false) {
            prop_assert!(!host.name().is_empty() && !host.as_str().contains(['/', ' ', '"']));
        }
    }
}

#[test]
fn the_three_date_formats_are_read_and_near_misses_are_not() {
    let read = |text: &str| fields::date(text.as_bytes()).map(|time| time.0 / 1000);
    for text in
        ["Sun, 06 Nov 1994 08:49:37 GMT", "SUNDAY, 06-NOV-94 08:49:37 gmt", "Thu Nov  6 08:49:37 1994"]
    {
        assert_eq!(read(text), Some(784_111_777), "{text}");
    }
    for text in [
        "Sun 06 Nov 1994 08:49:37 GMT",
        "Sun, 06 Nov 94 08:49:37 GMT",
        "Sun, 06 Nov 1994 8:49:37 GMT",
        "Sun, 06 Nov 1894 08:49:37 GMT",
    ] {
        assert_eq!(read(text), None, "{text}");
    }
}
