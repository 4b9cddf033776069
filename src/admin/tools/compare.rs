//! Tells a stale page from one that differs only in what changes by itself. Pages are compared by words and not
//! by lines, since a minified page is one line with both a nonce and the title in it.

use std::ops::Range;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use regex::Regex;
use serde::Serialize;
use similar::{Algorithm, DiffTag};

const MAX_DIFFERENCES: usize = 5;
/// Bytes of its line that are shown on each side of a difference, and of the difference itself.
const CONTEXT: usize = 60;
/// After this long the rest of two pages counts as one difference.
const DIFF_TIMEOUT: Duration = Duration::from_secs(2);

/// A date with a time is one word, since its seconds show that all of it changes.
static WORD: LazyLock<Regex> = LazyLock::new(|| {
    let name = "[A-Z][a-z]{2,8}";
    let written = format!(r"(?:{name},? )?(?:\d\d? {name}|{name} +\d\d?),?(?: \d{{4}})?");
    let time = r"\d\d?:\d\d[\d:.]*(?: ?[AaPp][Mm])?";
    let date = format!(r"(?:{written}|\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}),? (?:at )?");
    Regex::new(&format!(r"(?:{date})?{time}|[\w+/=.:%-]+|\s+|(?s:.)")).expect("the pattern is constant")
});

/// A token at the end of a text, as the value of a name such as `_wpnonce` or `csrf-token`.
static NAMED_NONCE: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:[Nn]once|NONCE|[Cc]srf|CSRF)[\w-]*(?:[\\"'\s:=(]|value=|content=)+[\w-]{10,}$"#)
        .expect("the pattern is constant")
});

#[derive(Debug, PartialEq, Serialize)]
pub struct Difference {
    pub stored: String,
    pub origin: String,
}

struct Words<'a> {
    text: &'a str,
    words: Vec<&'a str>,
}

/// The words of the old page that were replaced, and those of the new one that replace them.
type Change = (Range<usize>, Range<usize>);

/// The first few differences between `stored` and `fetched`, except where `fetched` differs from a later fetch.
pub fn differences(stored: &str, fetched: &str, later: &[String]) -> Vec<Difference> {
    let fetched = Words::of(fetched);
    let (mut is_volatile, mut resized) = (vec![false; fetched.words.len()], vec![]);
    for (other, ours) in later.iter().flat_map(|later| Words::of(later).changes_to(&fetched)) {
        is_volatile[ours.clone()].fill(true);
        if other.len() != ours.len() {
            resized.push(ours);
        }
    }
    let stored = Words::of(stored);
    let changes_by_itself = |(old, new): &Change| {
        if old.len() != new.len() {
            return resized.iter().any(|range| range.start <= new.start && new.end <= range.end);
        }
        old.clone().zip(new.clone()).all(|(old, new)| {
            is_volatile[new]
                || (stored.words[old].len() == fetched.words[new].len() && fetched.is_named_volatile(new))
        })
    };
    let mut found = vec![];
    let mut shown_until = 0;
    for (old, new) in stored.changes_to(&fetched).into_iter().filter(|change| !changes_by_itself(change)) {
        if found.len() < MAX_DIFFERENCES && (found.is_empty() || fetched.offset(new.start) >= shown_until) {
            let shown = fetched.around(new);
            shown_until = shown.end;
            let [stored, origin] = [&stored.text[stored.around(old)], &fetched.text[shown]];
            found.push(Difference { stored: stored.trim().into(), origin: origin.trim().into() });
        }
    }
    found
}

impl<'a> Words<'a> {
    fn of(text: &'a str) -> Self {
        Self { text, words: WORD.find_iter(text).map(|word| word.as_str()).collect() }
    }

    fn changes_to(&self, new: &Self) -> Vec<Change> {
        let deadline = Some(Instant::now() + DIFF_TIMEOUT);
        let steps =
            similar::capture_diff_slices_deadline(Algorithm::Myers, &self.words, &new.words, deadline);
        let changes = steps.iter().filter(|step| step.tag() != DiffTag::Equal);
        changes.map(|step| (step.old_range(), step.new_range())).collect()
    }

    fn offset(&self, word: usize) -> usize {
        self.words.get(word).map_or(self.text.len(), |word| word.as_ptr().addr() - self.text.as_ptr().addr())
    }

    /// A nonce may last for hours, as WordPress's do, so two fetches cannot show that it changes. Its name can.
    fn is_named_volatile(&self, word: usize) -> bool {
        let start = self.text.floor_char_boundary(self.offset(word).saturating_sub(CONTEXT));
        // A feed says when it was made, and an origin that caches it says the same twice.
        self.text[..self.offset(word)].ends_with("<lastBuildDate>")
            || NAMED_NONCE.is_match(&self.text[start..self.offset(word + 1)])
    }

    /// The part of its line that shows where `words` begin.
    fn around(&self, words: Range<usize>) -> Range<usize> {
        let first = self.offset(words.start);
        let blank = self.text[first..self.offset(words.end)].find(|letter: char| !letter.is_whitespace());
        let first = first + blank.unwrap_or(0);
        let start = self.text.floor_char_boundary(first.saturating_sub(CONTEXT));
        let end = self.text.floor_char_boundary(first + 2 * CONTEXT);
        let start = self.text[start..first].rfind('\n').map_or(start, |at| start + at + 1);
        start..self.text[first..end].find('\n').map_or(end, |at| first + at)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_stale([stored, fetched, later]: [&str; 3]) -> bool {
        !differences(stored, fetched, &[later.into()]).is_empty()
    }

    #[test]
    fn what_changes_by_itself_is_no_difference() {
        for pages in [
            ["<i n='q+/1='>", "<i n='Zx9_-'>", "<i n='a/b=='>"],
            ["at 2025-12-31T23:59:58Z.", "at 2026-01-01T08:00:01Z.", "at 2026-01-01T08:00:02Z."],
            ["(2025-12-31 23:59:58)", "(2026-01-01 08:00:01)", "(2026-01-01 08:00:02)"],
            [
                "Wed, 31 Dec 2025 23:59:58 GMT",
                "Thu, 01 Jan 2026 08:00:01 GMT",
                "Thu, 01 Jan 2026 08:00:02 GMT",
            ],
            [
                "December 31, 2025 at 9:59:58 pm",
                "January 1, 2026 at 8:00:01 am",
                "January 1, 2026 at 8:00:02 am",
            ],
            ["?a=1&_wpnonce=0a1b2c3d4e&", "?a=1&_wpnonce=ffee99aa11&", "?a=1&_wpnonce=ffee99aa11&"],
            [
                "<lastBuildDate>Tue, 29 Dec 2026 04:49:14 GMT",
                "<lastBuildDate>Wed, 30 Dec 2026 04:49:17 GMT",
                "<lastBuildDate>Wed, 30 Dec 2026 04:49:17 GMT",
            ],
            ["in 0.12 s, é 7", "in 0.3 s, é 12", "in 1.05 s, é 13"],
            [
                r#"name="_wpnonce" value="0a1b2c3d4e""#,
                r#"name="_wpnonce" value="ffee99aa11""#,
                r#"name="_wpnonce" value="ffee99aa11""#,
            ],
        ] {
            assert!(!is_stale(pages), "{pages:?}");
        }
    }

    #[test]
    fn a_change_beside_it_is_one() {
        for pages in [
            ["<p n=1>Old<p n=1>", "<p n=2>New<p n=2>", "<p n=3>New<p n=3>"],
            ["a1 Old a1", "b2 New b2", "c3 New c3"],
            ["a1 withdrawn", "b2", "c3"],
            ["a1", "b2 added", "c3 added"],
            ["Posted 2025-12-31 23:59:58", "Posted 2026-01-01 08:00:01", "Posted 2026-01-01 08:00:01"],
            ["nonce='a1'>Mississippi", "nonce='b2'>Connecticut", "nonce='c3'>Connecticut"],
            ["'/annonces/100000001'", "'/annonces/100000002'", "'/annonces/100000002'"],
            ["nonce='n'>price=1001.00", "nonce='n'>price=1002.00", "nonce='n'>price=1002.00"],
            ["", "text", "text"],
            ["text", "", ""],
        ] {
            assert!(is_stale(pages), "{pages:?}");
        }
    }

    #[test]
    fn a_difference_is_shown_in_its_line_and_a_long_line_is_cut() {
        let page = |title: &str| format!("<html>\n  <h1>{title}</h1>\n{0}{title}{0}\n", "é ".repeat(500));
        let found = differences(&page("Old title"), &page("New name"), &[]);
        assert_eq!(
            found[0],
            Difference { stored: "<h1>Old title</h1>".into(), origin: "<h1>New name</h1>".into() }
        );
        assert!(found.len() == 2 && found[1].origin.contains(" New name") && found[1].origin.len() <= 180);
    }
}
