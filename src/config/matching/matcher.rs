//! The requests that one rule is for: its `path` or `path_regex`, and its condition.

use std::fmt;

use super::clue::{Clue, Place};
use super::condition::Condition;
use super::pattern::{Pattern, Regex};
use super::read_condition::{Subject, read_condition};
use super::test::{Field, Test};
use super::url_template::{RegexTemplate, UrlTemplate};
use crate::config::read::escapes;
use crate::config::read::table::{Parsed, Result, Table};
use crate::config::read::values::{self, Glob};

/// The default is a site's own, which is for every request.
#[derive(Debug, Default)]
pub struct Matcher {
    /// With their escapes in upper case. A rule has these or `regex` or neither.
    pub globs: Vec<Glob>,
    /// The same with their escapes as they were written.
    pub written: Vec<Glob>,
    pub regex: Option<PathRegex>,
    pub condition: Condition,
    /// Its file and line. A site and a preset's rule have none.
    pub place: Option<String>,
}

#[derive(Clone, Debug)]
pub struct PathRegex {
    pub written: String,
    pub compiled: Regex,
}

impl Matcher {
    pub fn read(table: &mut Table<'_>) -> Result<Self> {
        if table.has_table("path") {
            return Err(table.error("path", "is a pattern with *; a regular expression goes in `path_regex`"));
        }
        let written = table.list("path", values::path_glob)?.unwrap_or_default();
        let globs = written.iter().map(|glob| Glob::new(&escapes::upper_case(&glob.pattern()))).collect();
        let regex = table.get("path_regex", PathRegex::parse)?;
        if regex.is_some() && table.has("path") {
            return Err(table.error("path_regex", "stands in place of `path`; keep one of them"));
        }
        let condition = read_condition(table, Subject::Request)?;
        if condition.when.iter().flatten().any(|test| matches!(test, Test::Text(Field::Path, _))) {
            return Err(table.error("when", "a rule's own paths stand beside it, in `path` or `path_regex`"));
        }
        Ok(Self { globs, written, regex, condition, place: table.place() })
    }

    pub fn is_for_every_path(&self) -> bool {
        self.globs.is_empty() && self.regex.is_none()
    }

    /// Whether it is a site's own, and no rule's.
    pub fn is_sites(&self) -> bool {
        self.is_for_every_path() && self.condition.is_empty()
    }

    /// `path` has its escapes in upper case.
    #[inline]
    pub fn has_path(&self, path: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.compiled.matches(path.as_bytes()),
            None => self.globs.is_empty() || values::is_any(&self.globs, path),
        }
    }

    /// Whether it has `path` by a pattern in which `text` is written out.
    pub fn spells_out(&self, text: &str, path: &str) -> bool {
        match &self.regex {
            // One alternative may have the text and another the path, so the match must depend on the text.
            Some(regex) => {
                // A class that allows a `%` mostly allows letters and slashes too, but no space.
                let stand_in = if text == "%" { " " } else { "/x0x" };
                regex.written.replace('\\', "").contains(text)
                    && !self.has_path(&path.replace(text, stand_in))
            }
            None => self.globs.iter().any(|glob| glob.matches(path) && glob.pattern().contains(text)),
        }
    }

    pub fn has_regex_of(&self, other: &Self) -> bool {
        self.regex.as_ref().zip(other.regex.as_ref()).is_some_and(|(own, other)| own.written == other.written)
    }

    /// For the rule's `redirect` or `rewrite`, if `to` uses the groups of its `path_regex`.
    pub fn template(&self, to: &str) -> Parsed<Option<Box<RegexTemplate>>> {
        match &self.regex {
            Some(_) if to.contains(r"\1") => Err(r"a capture is written $1, and not \1".into()),
            Some(_) if to.contains('$') && to.contains('*') => {
                Err("has both a * and a $; keep one kind".into())
            }
            Some(PathRegex { compiled, .. }) if to.contains('$') => {
                let template = UrlTemplate::with_groups(to, compiled)?;
                Ok(Some(Box::new(RegexTemplate { regex: compiled.clone(), template })))
            }
            None if to.starts_with('$') || to.contains("$1") => {
                Err("$1 needs `path_regex`; what the * of a `path` has matched is written *".into())
            }
            _ => Ok(None),
        }
    }

    pub fn path_patterns(&self) -> Vec<Pattern> {
        match &self.regex {
            Some(regex) => vec![Pattern::Regex(Box::new(regex.compiled.clone()))],
            None if self.globs.is_empty() => vec![Pattern::Glob(Glob::new("/*"))],
            None => self.globs.iter().cloned().map(Pattern::Glob).collect(),
        }
    }

    pub fn path_clue(&self) -> Clue {
        match &self.regex {
            Some(regex) => regex.compiled.clue(&Place::Path),
            None if self.globs.is_empty() => Clue::NONE,
            None => Clue::Any(
                self.globs.iter().map(|glob| Clue::of_glob(&Place::Path, &glob.pattern())).collect(),
            ),
        }
    }

    /// Its patterns or its regular expression, as people wrote them.
    pub fn paths_text(&self) -> String {
        match &self.regex {
            Some(regex) => regex.written.clone(),
            None => self.globs.iter().map(Glob::pattern).collect::<Vec<_>>().join(", "),
        }
    }

    /// Two with the same text are for the same paths.
    pub fn paths_identity(&self) -> String {
        let kind = if self.regex.is_some() { "path_regex" } else { "path" };
        format!("{kind} {}", self.paths_text())
    }

    /// Two with the same text are for the same requests. It may hold secrets.
    pub fn identity(&self) -> String {
        format!("{}\n{}", self.paths_identity(), self.condition.identity())
    }

    /// For a message, as in `the rule at edge.toml:12 (/api/*)`.
    pub fn name(&self) -> String {
        match &self.place {
            _ if self.is_sites() => "the site".into(),
            Some(place) => format!("the rule at {place} ({self})"),
            None => format!("the preset's rule ({self})"),
        }
    }
}

impl fmt::Display for Matcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gap = if self.is_for_every_path() || self.condition.is_empty() { "" } else { " " };
        write!(out, "{}{gap}{}", self.paths_text(), self.condition)
    }
}

impl PathRegex {
    fn parse(text: &str) -> Parsed<Self> {
        if let Some(rest) = text.strip_prefix("~*").or(text.strip_prefix("~ ")) {
            let flag = if text.starts_with("~*") { "(?i)" } else { "" };
            return Err(format!("has nginx's operator; write '{flag}{}'", rest.trim()));
        }
        if text.starts_with("/^") {
            return Err(
                "is written without slashes around it, and with (?i) in front to ignore letter case".into()
            );
        }
        if text.contains(r"\?") {
            return Err("never matches, since rules see the path without its query; test that by when = { query = ... }".into());
        }
        let compiled = Regex::of_path(text)?;
        let (start, _) = Pattern::Regex(Box::new(compiled.clone())).as_glob();
        if !start.starts_with(['/', '*']) {
            return Err(format!("'{text}' never matches a path, which starts with /"));
        }
        Ok(Self { written: text.into(), compiled })
    }
}
