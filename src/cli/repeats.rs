//! Keeps a warning that repeats from drowning the log. The first few are written, and the rest are counted.

use std::collections::HashMap;
use std::time::Duration;

/// The counts are written, and start again, this often.
pub const PERIOD: Duration = Duration::from_secs(10);
const MAX_IDENTICAL: usize = 3;
/// For warnings from one place in the code, whose details differ.
const MAX_ALIKE: usize = 30;

/// By the place in the code.
#[derive(Default)]
pub struct Repeats(HashMap<&'static str, Kind>);

#[derive(Default)]
struct Kind {
    written: Vec<String>,
    left_out: usize,
    last: String,
}

impl Repeats {
    /// Whether to write `line`, which starts with its time.
    pub fn admit(&mut self, place: &'static str, line: &str) -> bool {
        let kind = self.0.entry(place).or_default();
        let text = line.split_once(' ').map_or(line, |(_, text)| text);
        let is_new = kind.written.len() < MAX_ALIKE
            && kind.written.iter().filter(|other| *other == text).count() < MAX_IDENTICAL;
        if is_new {
            kind.written.push(text.into());
        } else {
            (kind.left_out, kind.last) = (kind.left_out + 1, line.trim_end().into());
        }
        is_new
    }

    /// Ends the period, with a line for each kind that had some left out.
    pub fn summaries(&mut self) -> impl Iterator<Item = String> {
        let kinds = self.0.drain().map(|(_, kind)| kind).filter(|kind| kind.left_out > 0);
        kinds
            .map(|kind| format!("{} (the last of {} like it that were left out)\n", kind.last, kind.left_out))
    }
}
