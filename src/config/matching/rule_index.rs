//! Finds the few rules that a request could match, so that a site with thousands costs little more than one with ten.
//!
//! Rules that are for the same URLs and methods form a group. One index finds the groups, and each group's own finds its
//! rules by their headers and clients. A rule that the second index skips has still looked at those, so its group knows what
//! responses then vary by.

use foldhash::HashMap;
use http::HeaderName;
use smallvec::SmallVec;

use super::clue::Clue;
use super::clue_index::{ClueIndex, Found};
use super::condition::Condition;
use super::facts::Facts;
use super::test::{Reads, Test};

/// A response that would vary by more headers than this is marked private instead.
const MAX_VARIED: usize = 32;

#[derive(Debug, Default)]
pub struct RuleIndex {
    by_url: ClueIndex,
    groups: Vec<Group>,
}

/// What the index needs of a rule.
pub struct Indexed<'a> {
    pub id: usize,
    /// The same for rules that have the same paths.
    pub paths: String,
    pub path_clue: Clue,
    pub condition: &'a Condition,
    /// Whether it may change a response, so that responses vary by what it reads.
    pub changes_response: bool,
}

#[derive(Debug, Default)]
struct Group {
    /// A rule whose paths stand for those of all.
    first: usize,
    url_tests: Vec<Test>,
    rules: ClueIndex,
    /// Each header that is read, with the first rule that reads it, in the order of those rules.
    headers: Vec<(usize, HeaderName)>,
    /// The first rule that may be skipped for its client alone.
    first_by_client: Option<usize>,
}

pub struct Candidates<'a> {
    /// In order. Their paths match, and their conditions have yet to be tested.
    pub rules: Found,
    groups: SmallVec<[&'a Group; 4]>,
}

/// What a response depends on beside its URL, which a cache nearer the visitor must be told.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Variance {
    pub headers: SmallVec<[HeaderName; 4]>,
    pub by_client: bool,
    /// No such cache may share it.
    pub is_private: bool,
}

impl RuleIndex {
    /// `rules` are in order.
    pub fn new<'a>(rules: impl Iterator<Item = Indexed<'a>>) -> Self {
        let mut numbers = HashMap::default();
        let mut groups = vec![];
        let mut group_clues = vec![];
        let mut rule_clues: Vec<Vec<(usize, Clue)>> = vec![];
        let mut changing = foldhash::HashSet::default();
        let no_tests = [vec![]];
        for rule in rules {
            changing.extend(rule.changes_response.then_some(rule.id));
            let tables = if rule.condition.when.is_empty() { &no_tests[..] } else { &rule.condition.when };
            for tests in tables {
                let (of_url, others) =
                    tests.split_at(tests.partition_point(|test| test.reads() == Reads::Url));
                let identity = (rule.paths.clone(), of_url.iter().map(Test::identity).collect::<Vec<_>>());
                let number = *numbers.entry(identity).or_insert_with(|| {
                    let clues = of_url.iter().map(Test::clue).chain([rule.path_clue.clone()]);
                    group_clues.push((groups.len(), Clue::All(clues.collect())));
                    rule_clues.push(vec![]);
                    groups.push(Group { first: rule.id, url_tests: of_url.into(), ..Group::default() });
                    groups.len() - 1
                });
                rule_clues[number].push((rule.id, Clue::All(others.iter().map(Test::clue).collect())));
                if rule.changes_response {
                    let read = others.iter().chain(rule.condition.unless.iter().flatten());
                    groups[number].note_headers(rule.id, read.filter_map(Test::header));
                }
            }
        }
        for (group, clues) in groups.iter_mut().zip(rule_clues) {
            let (rules, by_client) = ClueIndex::new(&clues);
            group.rules = rules;
            group.first_by_client = by_client.into_iter().filter(|id| changing.contains(id)).min();
        }
        Self { by_url: ClueIndex::new(&group_clues).0, groups }
    }

    /// `paths` are the texts in which to look for the pieces of paths; with `None` every rule's paths are tried.
    /// `has_path` says whether the paths of a rule match. An index without conditions needs no `facts`.
    pub fn candidates(
        &self,
        paths: Option<&[&str]>,
        facts: Option<&Facts<'_>>,
        has_path: impl Fn(usize) -> bool,
    ) -> Candidates<'_> {
        let mut found = Found::new();
        self.by_url.find_by_request(facts, &mut found);
        match paths {
            Some(paths) => paths.iter().for_each(|path| self.by_url.find_by_path(path, &mut found)),
            None => found.extend(0..self.groups.len()),
        }
        in_order(&mut found);
        let mut candidates = Candidates { rules: Found::new(), groups: SmallVec::new() };
        for group in found.iter().map(|number| &self.groups[*number]) {
            let url_holds = facts.is_none_or(|facts| group.url_tests.iter().all(|test| test.holds(facts)));
            if url_holds && has_path(group.first) {
                group.rules.find_by_request(facts, &mut candidates.rules);
                candidates.groups.push(group);
            }
        }
        in_order(&mut candidates.rules);
        candidates
    }
}

/// Sorts them, and drops repeats.
#[inline]
pub fn in_order(found: &mut Found) {
    if found.len() > 1 {
        found.sort_unstable();
        found.dedup();
    }
}

impl Group {
    fn note_headers(&mut self, rule: usize, read: impl Iterator<Item = HeaderName>) {
        for name in read {
            if self.headers.len() <= MAX_VARIED && self.headers.iter().all(|(_, known)| *known != name) {
                self.headers.push((rule, name));
            }
        }
    }
}

impl Candidates<'_> {
    /// Notes what the rules up to `last` have looked at, whether or not they are among the candidates.
    pub fn note_variance(&self, last: usize, variance: &mut Variance) {
        for group in &self.groups {
            variance.by_client |= group.first_by_client.is_some_and(|first| first <= last);
            let count = group.headers.partition_point(|(rule, _)| *rule <= last);
            if count > MAX_VARIED {
                variance.is_private = true;
            } else {
                group.headers[..count].iter().for_each(|(_, name)| variance.add_header(name));
            }
        }
    }
}

impl Variance {
    pub fn add_header(&mut self, name: &HeaderName) {
        if self.headers.len() == MAX_VARIED {
            self.is_private = true;
        } else if !self.headers.contains(name) {
            self.headers.push(name.clone());
        }
    }

    pub fn add(&mut self, other: &Self) {
        for name in &other.headers {
            if !self.headers.contains(name) {
                self.add_header(name);
            }
        }
        self.by_client |= other.by_client;
        self.is_private |= other.is_private;
    }

    pub fn is_empty(&self) -> bool {
        self.headers.is_empty() && !self.by_client && !self.is_private
    }
}
