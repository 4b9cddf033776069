//! Writes the steps of a plan.
//!
//! A tour asks for every resource over every protocol, as any visitor and in any area. An exercise is the steps that
//! show one feature at work. Both are run in calm, and then again during or after each disturbance.

use fastrand::Rng;

use super::config::{OTHER_SITE, PARTNER_SITE, SMALL_MEMORY};
use super::editions::Cue;
use super::features::{Disturbance, Feature, Protocol};
use super::members::{self, SUSPENDED};
use super::plan::Plan;
use super::probes::Probe;
use super::site::{Area, Document, FILLER_LENGTH, MIB, Resource};
use super::steps::{Ask, DiskFault, HoldAt, Purge, Selector, Step, Visit};
use super::visitors::Person;

struct Writer<'a> {
    plan: &'a Plan,
    rng: Rng,
    steps: Vec<Step>,
}

pub fn write(plan: &Plan, rng: Rng) -> Vec<Step> {
    let mut writer = Writer { plan, rng, steps: vec![] };
    let tour = writer.tour();
    writer.visit_all(&tour);
    writer.exercise_all(&tour);
    // A disk that has failed is not mended, so that disturbance stays last.
    for &disturbance in &plan.disturbances {
        writer.disturb(disturbance, &tour);
    }
    writer.steps
}

impl Writer<'_> {
    fn exercise(&mut self, feature: Feature, tour: &[Visit]) {
        match feature {
            Feature::Guards => self.exercise_guards(),
            Feature::Esi => self.exercise_esi(),
            Feature::Compression => self.exercise_compression(),
            Feature::Dictionaries => self.exercise_dictionaries(),
            Feature::EarlyHints => self.exercise_early_hints(),
            Feature::Ranges => self.exercise_ranges(),
            Feature::Slices => self.exercise_resource(Resource::Video),
            Feature::CachedPost => self.exercise_resource(Resource::Search(0)),
            Feature::Graphql => self.exercise_graphql(),
            Feature::Links => self.exercise_links(),
            Feature::RateLimits => self.exercise_rate_limits(),
            Feature::Readers => self.exercise_readers(),
            Feature::HotPages => self.exercise_hot_pages(),
            Feature::Maintenance => self.exercise_maintenance(tour),
            Feature::ConnectionLogins => self.exercise_connection_logins(),
            Feature::Conditions => {
                self.exercise_editions(Resource::Catalog);
                self.probe(Probe::CapturedRedirect);
            }
            Feature::ForwardAuth => self.exercise_forward_auth(),
            Feature::Redirects => self.probe(Probe::ListedRedirect),
            Feature::Variants => self.exercise_editions(Resource::Guide),
            Feature::Lifetimes => self.exercise_lifetimes(),
            Feature::Cors => self.exercise_cors(),
            Feature::Origins => self.exercise_origins(),
            Feature::RuleLimits => self.exercise_rule_limits(),
            Feature::Root => self.exercise_root(),
            // These act on the visits of every other exercise.
            Feature::Rewrite | Feature::Timing | Feature::Disk | Feature::Fleet => {}
            Feature::Http10 | Feature::Http11 | Feature::Http11Tls | Feature::Http2 | Feature::Http3 => {}
        }
    }

    fn disturb(&mut self, disturbance: Disturbance, tour: &[Visit]) {
        match disturbance {
            Disturbance::Purges => self.purges(tour),
            Disturbance::Reloads => self.reloads(tour),
            Disturbance::Upgrades => self.upgrades(tour),
            Disturbance::Pauses => self.pauses(tour),
            Disturbance::FullMemory => self.full_memory(tour),
            Disturbance::SlowDisk => self.slow_disk(tour),
            Disturbance::FailingDisk => self.failing_disk(tour),
        }
        self.exercise_all(tour);
    }

    fn pauses(&mut self, tour: &[Visit]) {
        self.steps.push(Step::Pause);
        self.visit_all(tour);
        self.steps.push(Step::Pause);
    }

    fn exercise_all(&mut self, tour: &[Visit]) {
        self.exercise_resource(Resource::Article);
        self.exercise_coalescing();
        for area in self.areas() {
            self.change(area.document(Resource::Item));
        }
        for &feature in &self.plan.features {
            self.exercise(feature, tour);
        }
    }

    /// A miss and a hit, and the same after an edit and its purge.
    fn exercise_resource(&mut self, resource: Resource) {
        let document = self.anywhere(resource);
        let visit = self.anonymous(document);
        for _ in 0..2 {
            self.edit_and_purge(document);
            self.steps.push(Step::Twice(visit));
        }
        self.steps.push(Step::Visit(Visit { person: Person::Fay, ..visit }));
    }

    /// Everyone asks for a document while the origin holds back its answer to one visitor who is logged in.
    fn exercise_coalescing(&mut self) {
        let any_resource = self.pick(self.resources());
        for resource in [Resource::Account, Resource::Invoice, Resource::Page, any_resource] {
            let document = self.anywhere(resource);
            let first = self.by(Person::Bob, document);
            let hold_at = self.pick([HoldAt::Head, HoldAt::Body]);
            self.edit_and_purge(document);
            self.steps.push(Step::Hold(first, hold_at));
            // Outside the members' pages, Gus is no different from Bob.
            let adds_nothing = |person: &Person| {
                *person == Person::Mallory || (*person == Person::Gus && !resource.is_for_members())
            };
            for person in self.people().into_iter().filter(|person| !adds_nothing(person)) {
                let visit =
                    Visit { protocol: first.protocol, ask: self.ask(resource), ..self.by(person, document) };
                self.steps.push(Step::Visit(visit));
            }
            self.steps.push(Step::Release);
        }
    }

    fn exercise_guards(&mut self) {
        for area in self.areas().into_iter().filter(|area| area.is_guarded) {
            let resource = self.pick(self.resources());
            // The copy is stored before those come who may not have it.
            for person in [Person::Dave, Person::Stranger, Person::Mallory] {
                let visit = self.by(person, area.document(resource));
                self.steps.push(Step::Visit(visit));
            }
        }
    }

    fn exercise_esi(&mut self) {
        for area in self.areas() {
            let page = area.document(Resource::Page);
            let nav = self.pick([area, Area::OPEN]).document(Resource::Nav);
            let visit = self.anonymous(page);
            self.edit_and_purge(nav);
            self.steps.push(Step::Twice(visit));
            let visit = self.by(Person::Bob, page);
            self.steps.push(Step::Visit(visit));
        }
    }

    fn exercise_compression(&mut self) {
        for coding in ["gzip", "br", "zstd"] {
            let item = self.anywhere(Resource::Item);
            let visit = Visit { coding: Some(coding), ..self.anonymous(item) };
            self.steps.extend([Step::Twice(visit), Step::Replace(visit)]);
        }
    }

    /// The old version is purged, and still serves as a dictionary. Its delta must not outlive the next purge.
    fn exercise_dictionaries(&mut self) {
        for area in self.areas() {
            let script = area.document(Resource::Script);
            let protocol = self.pick(self.plan.protocols().into_iter().filter(|protocol| protocol.has_tls()));
            let first = Visit { protocol, dictionary: None, ..self.anonymous(script) };
            self.edit_and_purge(script);
            self.steps.push(Step::Visit(first));
            let returning = Visit { dictionary: Some(self.version_of(script)), ..first };
            for _ in 0..2 {
                self.edit_and_purge(script);
                self.steps.push(Step::Twice(returning));
            }
        }
    }

    /// A stranger's private page teaches the edge its links, and a member's must not. A purge ends an article's.
    fn exercise_early_hints(&mut self) {
        for area in self.areas() {
            let account =
                Visit { protocol: Protocol::Http2, ..self.anonymous(area.document(Resource::Account)) };
            let member = Visit { person: Person::Bob, ..account };
            self.visit_all(&[account, account, member, member, account]);
            let article =
                Visit { protocol: Protocol::Http2, ..self.anonymous(area.document(Resource::Article)) };
            for _ in 0..2 {
                self.edit_and_purge(article.document);
                self.steps.push(Step::Visit(article));
            }
        }
    }

    fn exercise_ranges(&mut self) {
        for resource in self.resources().into_iter().filter(|resource| !resource.is_query()) {
            let document = self.anywhere(resource);
            let whole = self.anonymous(document);
            let part = Visit { ask: self.range(resource), ..whole };
            let past_the_end =
                Visit { ask: Ask::Range { first: 50 * MIB, last: 51 * MIB, if_version: None }, ..whole };
            self.edit_and_purge(document);
            self.visit_all(&[part, whole, part, past_the_end]);
        }
    }

    fn exercise_graphql(&mut self) {
        for number in 0..3 {
            let document = self.anywhere(Resource::Graphql(number));
            let visit = self.anonymous(document);
            self.steps.push(Step::Twice(visit));
            self.change(document);
        }
    }

    fn exercise_links(&mut self) {
        for resource in [Resource::Article, Resource::Page] {
            let document = self.anywhere(resource);
            let visit = self.anonymous(document);
            let purge = Purge { by: Selector::Link, ..self.purge(document) };
            self.steps.extend([
                Step::Visit(visit),
                Step::Edit(document),
                Step::Purge(purge),
                Step::Visit(visit),
            ]);
        }
    }

    fn exercise_rate_limits(&mut self) {
        let resource = self.pick([Resource::Account, Resource::Page]);
        let document = self.anywhere(resource);
        let flood = self.by(Person::Bob, document);
        let other = self.anonymous(document);
        self.steps.extend([Step::Flood(flood), Step::Visit(other)]);
    }

    /// Ann has had no hit. The stranger has had some, and comes after her to the one slot of the same node.
    fn exercise_readers(&mut self) {
        let ann = self.by(Person::Ann, Area::OPEN.document(Resource::Account));
        let reader = Visit { person: Person::Stranger, ..ann };
        self.steps.push(Step::OneSlot(true));
        self.visit_all(&[Visit { document: Area::OPEN.document(Resource::Nav), ..reader }; 3]);
        self.steps.extend([Step::Hold(ann, HoldAt::Head), Step::Visit(ann), Step::Visit(reader)]);
        self.steps.extend([Step::Release, Step::OneSlot(false)]);
    }

    /// Each time it takes another file, since one that has just come back would have to wait.
    fn exercise_hot_pages(&mut self) {
        let earlier = self.steps.iter().filter(|step| matches!(step, Step::PurgeWhenHot(_))).count();
        let visit = self.by(Person::Stranger, Area::OPEN.document(Resource::Filler(200 + earlier as u8)));
        self.steps.push(Step::PurgeWhenHot(visit));
    }

    fn exercise_maintenance(&mut self, tour: &[Visit]) {
        let stored = [Resource::Page, Resource::Article].map(|resource| {
            let document = self.anywhere(resource);
            self.anonymous(document)
        });
        self.visit_all(&stored);
        let mut during = stored.to_vec();
        // Only the film's first slice is stored, and then a range needs the second too.
        if self.plan.has(Feature::Slices) {
            let film = self.anywhere(Resource::Film);
            let viewer = self.anonymous(film);
            let up_to = |last| Visit { ask: Ask::Range { first: 0, last, if_version: None }, ..viewer };
            self.edit_and_purge(film);
            self.steps.push(Step::Visit(up_to(999)));
            during.push(up_to(MIB + 999));
        }
        self.steps.push(Step::Maintenance(true));
        self.visit_all(&during);
        let some = self.some(tour, 12);
        self.visit_all(&some);
        // A copy may answer at any age, but not after a hard purge.
        let article = stored[1];
        let purge = self.purge(article.document);
        self.steps.extend([Step::Edit(article.document), Step::Purge(purge), Step::Visit(article)]);
        self.steps.push(Step::Maintenance(false));
    }

    /// Strangers follow each login, since they would get any origin connection that went back to the pool.
    fn exercise_connection_logins(&mut self) {
        for protocol in self.plan.protocols() {
            let person = self.pick([Person::Carol, Person::Erin]);
            let page = Visit { protocol, ..self.by(person, Area::OPEN.document(Resource::Page)) };
            let account = Visit { document: Area::OPEN.document(Resource::Account), ..page };
            let resource = self.pick(self.resources());
            let other = Visit { document: self.anywhere(resource), ask: self.ask(resource), ..page };
            let stranger = self.by(Person::Stranger, account.document);
            self.visit_all(&[page, Visit { person: Person::Stranger, ..account }, stranger, other, account]);
        }
    }

    /// Every edition is stored, and one purge of the URL must reach them all. Then all are asked for during one's fetch.
    fn exercise_editions(&mut self, resource: Resource) {
        let document = self.anywhere(resource);
        let first = self.anonymous(document);
        let visits: Vec<_> = Cue::all_for(resource).iter().map(|&cue| Visit { cue, ..first }).collect();
        self.steps.extend(visits.iter().copied().map(Step::Twice));
        let others: Vec<_> = visits.into_iter().filter(|visit| *visit != first).collect();
        self.fetch_again_together(first, &others);
    }

    /// After an edit and a purge by URL, the others ask while the origin holds back its answer to the first.
    fn fetch_again_together(&mut self, first: Visit, others: &[Visit]) {
        let purge = Purge { by: Selector::Url, ..self.purge(first.document) };
        let hold_at = self.pick([HoldAt::Head, HoldAt::Body]);
        self.steps.extend([Step::Edit(first.document), Step::Purge(purge), Step::Hold(first, hold_at)]);
        self.visit_all(others);
        self.steps.push(Step::Release);
    }

    /// The copy of each role is stored before those come who have another role, or none.
    fn exercise_forward_auth(&mut self) {
        for resource in [Resource::Lesson, Resource::Lounge, Resource::Profile] {
            let document = self.anywhere(resource);
            let pupil = Visit { cue: Cue::ForgedRole, ..self.by(Person::Gus, document) };
            let teacher = Visit { person: Person::Bob, cue: Cue::Plain, ..pupil };
            let others = [Person::Ann, Person::Fay, Person::Stranger].map(|person| Visit { person, ..pupil });
            self.visit_all(&[pupil, teacher]);
            self.visit_all(&others);
            if resource == Resource::Lesson {
                self.fetch_again_together(pupil, &[&[teacher], &others[..]].concat());
                let member = Visit { person: SUSPENDED, ..pupil };
                self.steps.extend([Step::Twice(member), Step::Suspension(true), Step::Visit(member)]);
                self.steps.extend([Step::Visit(teacher), Step::Suspension(false), Step::Visit(member)]);
            }
        }
    }

    fn exercise_lifetimes(&mut self) {
        for resource in [Resource::Feed, Resource::Bulletin] {
            let document = self.anywhere(resource);
            let visit = self.anonymous(document);
            let purge = Purge { by: Selector::Tag, ..self.purge(document) };
            self.steps.extend([
                Step::Twice(visit),
                Step::Edit(document),
                Step::Purge(purge),
                Step::Twice(visit),
            ]);
        }
        let draft = self.anywhere(Resource::Draft);
        let visit = self.anonymous(draft);
        self.visit_all(&[visit; 2]);
    }

    /// One copy serves every site. A preflight has no password or login, even where the document needs them.
    fn exercise_cors(&mut self) {
        let article = self.anywhere(Resource::Article);
        let reader = self.anonymous(article);
        let resource = if self.plan.has(Feature::ForwardAuth) { Resource::Lesson } else { Resource::Item };
        self.steps.push(Step::Visit(reader));
        for script_site in [Some(PARTNER_SITE), Some(OTHER_SITE)] {
            let document = self.anywhere(resource);
            let preflight = Visit { script_site, ..self.by(Person::Stranger, document) };
            self.steps.extend([
                Step::Visit(Visit { script_site, ..reader }),
                Step::Probe(preflight, Probe::Preflight),
            ]);
        }
    }

    /// The weights act on the visits of every other exercise.
    fn exercise_origins(&mut self) {
        let archive = self.anywhere(Resource::Archive);
        let visit = self.anonymous(archive);
        self.edit_and_purge(archive);
        self.steps.push(Step::Twice(visit));
    }

    /// An address that one rule refuses still gets other pages. Every change of an item shows that a small body passes.
    fn exercise_rule_limits(&mut self) {
        let document = self.anywhere(Resource::SignIn);
        let flood = self.by(Person::Bob, document);
        let other = Visit { document: document.area.document(Resource::Account), ..flood };
        self.steps.extend([Step::Flood(flood), Step::Visit(other)]);
        self.probe(Probe::LargeBody);
    }

    /// A file changes with no purge. The scripts act on the visits of every other exercise.
    fn exercise_root(&mut self) {
        for area in self.areas() {
            let file = area.document(Resource::Stylesheet);
            let visit = self.anonymous(file);
            let member = self.by(Person::Bob, file);
            self.steps.extend([
                Step::Twice(visit),
                Step::Edit(file),
                Step::Visit(visit),
                Step::Visit(member),
            ]);
        }
    }

    fn probe(&mut self, probe: Probe) {
        let item = self.anywhere(Resource::Item);
        let visit = self.anonymous(item);
        self.steps.push(Step::Probe(visit, probe));
    }

    fn purges(&mut self, tour: &[Visit]) {
        for resource in self.resources().into_iter().filter(|resource| !resource.is_private()) {
            let document = self.anywhere(resource);
            self.during_fetch(document, &[]);
        }
        // In a fleet, a POST is not final on the other nodes when it is answered.
        if !self.plan.has(Feature::Fleet) {
            self.change_during_fetch(Resource::Item);
        }
        if self.plan.has(Feature::Graphql) {
            self.change_during_fetch(Resource::Graphql(0));
        }
        for &visit in tour.iter().filter(|visit| !visit.document.resource.is_private()) {
            let is_soft = self.rng.u8(..3) == 0;
            let purge = Purge { is_soft, ..self.purge(visit.document) };
            self.steps.push(Step::Visit(visit));
            // Without an edit, a soft purge leads to a 304.
            if self.rng.u8(..4) > 0 {
                self.steps.push(Step::Edit(visit.document));
            }
            self.steps.extend([Step::Purge(purge), Step::Visit(visit)]);
        }
    }

    fn reloads(&mut self, tour: &[Visit]) {
        for part in tour.chunks(tour.len().div_ceil(4)) {
            let document = self.any_public_document();
            self.visit_all(part);
            self.during_fetch(document, &[Step::Reload]);
            self.visit_all(part);
        }
    }

    fn upgrades(&mut self, tour: &[Visit]) {
        for round in 0..2 {
            // What is purged just before an upgrade must not come back from the disk.
            for visit in self.some(tour, 4) {
                self.steps.push(Step::Visit(visit));
                self.edit_and_purge(visit.document);
            }
            let document = self.any_public_document();
            self.during_fetch(document, &[Step::Upgrade { node: round % self.plan.nodes() }]);
            self.visit_all(tour);
        }
    }

    /// Viewers wait for bodies whose room is already taken. Slices may even take memory past its limit.
    fn full_memory(&mut self, tour: &[Visit]) {
        let mut during = tour.to_vec();
        let mut holds = vec![];
        if self.plan.has(Feature::Slices) {
            let video = self.anywhere(Resource::Video);
            let whole = self.anonymous(video);
            let part = Visit { ask: self.range(Resource::Video), ..whole };
            self.visit_all(&[whole]);
            during.insert(0, part);

            let viewer = self.by(Person::Stranger, Area::OPEN.document(Resource::Film));
            let of_slice = |slice: usize| Visit {
                ask: Ask::Range { first: slice * MIB, last: slice * MIB + 999, if_version: None },
                ..viewer
            };
            self.edit_and_purge(viewer.document);
            self.steps.push(Step::Visit(of_slice(0)));
            // A node that does not own the film passes on one request for it at a time, so every node has viewers.
            for slice in 1..=SMALL_MEMORY / MIB + 1 {
                for node in 0..self.plan.nodes() {
                    holds.push(Step::Hold(Visit { node, ..of_slice(slice) }, HoldAt::Head));
                }
            }
        } else {
            for number in 0..SMALL_MEMORY * self.plan.nodes() / FILLER_LENGTH {
                let filler = Area::OPEN.document(Resource::Filler(100 + number as u8));
                holds.push(Step::Hold(self.by(Person::Stranger, filler), HoldAt::Body));
            }
        }
        self.evict();
        self.steps.extend(holds);
        self.steps.push(Step::MemoryIsFull);
        self.visit_all(&during);
        for visit in self.some(tour, 4) {
            self.edit_and_purge(visit.document);
            self.steps.push(Step::Visit(visit));
        }
        self.steps.push(Step::Release);
    }

    /// Purges come while reads wait, and those who ask afterwards must not get what those reads bring.
    fn slow_disk(&mut self, tour: &[Visit]) {
        for part in tour.chunks(tour.len().div_ceil(2)) {
            let article = self.anywhere(Resource::Article);
            let visits = [&[self.anonymous(article)], part].concat();
            self.edit_and_purge(article);
            self.visit_all(&visits);
            self.evict();
            self.steps.push(Step::SlowDisk);
            self.visit_all(&visits);
            for visit in self.some(&visits, 4) {
                let by = self.pick([Selector::Tag, Selector::Url]);
                let purge = Purge { by, ..self.purge(visit.document) };
                self.steps.extend([Step::Edit(visit.document), Step::Purge(purge), Step::Visit(visit)]);
            }
            self.steps.push(Step::Release);
            self.visit_all(&visits);
        }
    }

    fn failing_disk(&mut self, tour: &[Visit]) {
        self.visit_all(tour);
        let last_fault = self.pick([DiskFault::FailingWrites, DiskFault::DeletedFolder]);
        for fault in [DiskFault::DamagedFiles, last_fault] {
            self.evict();
            self.steps.push(Step::BreakDisk(fault));
            self.visit_all(tour);
        }
    }

    /// While the origin holds back one version, `meanwhile` happens, and the document is edited and purged.
    fn during_fetch(&mut self, document: Document, meanwhile: &[Step]) {
        let first = self.anonymous(document);
        // It shares the first one's key, and so could join its fetch.
        let second = Visit { protocol: first.protocol, cue: first.cue, ..self.anonymous(document) };
        let hold_at = self.pick([HoldAt::Head, HoldAt::Body]);
        self.edit_and_purge(document);
        self.steps.push(Step::Hold(first, hold_at));
        self.steps.extend(meanwhile);
        self.edit_and_purge(document);
        self.steps.extend([Step::Visit(second), Step::Release, Step::Visit(first)]);
    }

    fn change_during_fetch(&mut self, resource: Resource) {
        for hold_at in [HoldAt::Head, HoldAt::Body] {
            let document = self.anywhere(resource);
            let reader = self.anonymous(document);
            self.edit_and_purge(document);
            self.steps.push(Step::Hold(reader, hold_at));
            self.visit_all(&[Visit { ask: Ask::Change, ..reader }, reader]);
            self.steps.extend([Step::Release, Step::Visit(reader)]);
        }
    }

    /// Each kind of visitor changes the document through the edge, which must then drop its copy by itself.
    fn change(&mut self, document: Document) {
        let reader = self.anonymous(document);
        let mut writers = vec![reader.person, Person::Bob];
        writers.extend(self.plan.has(Feature::ConnectionLogins).then_some(Person::Carol));
        for person in writers {
            let change = Visit { ask: Ask::Change, ..self.by(person, document) };
            self.visit_all(&[reader, change]);
        }
        self.steps.push(Step::Visit(reader));
    }

    fn tour(&mut self) -> Vec<Visit> {
        let people = self.people();
        let mut tour = vec![];
        for protocol in self.plan.protocols() {
            for resource in self.resources() {
                let document = self.anywhere(resource);
                let may_pass = |person: &Person| {
                    let is_staff = person.knows_password() && *person != Person::Mallory;
                    (is_staff || !document.area.is_guarded) && members::may_enter(*person, resource, false)
                };
                let person = self.pick(people.iter().copied().filter(may_pass));
                tour.push(Visit { protocol, ask: self.ask(resource), ..self.by(person, document) });
            }
        }
        self.rng.shuffle(&mut tour);
        tour
    }

    fn visit_all(&mut self, visits: &[Visit]) {
        self.steps.extend(visits.iter().copied().map(Step::Visit));
    }

    fn evict(&mut self) {
        self.steps.push(Step::Evict(self.plan.protocols()[0]));
    }

    fn edit_and_purge(&mut self, document: Document) {
        let purge = self.purge(document);
        self.steps.extend([Step::Edit(document), Step::Purge(purge)]);
    }

    /// Wide purges are rare, so that there is something in the cache for the other steps to find.
    fn purge(&mut self, document: Document) -> Purge {
        let may_go_by_link = self.plan.has(Feature::Links) && document.resource.has_link();
        let by = match self.rng.u8(..30) {
            0 => Selector::All,
            1..3 => Selector::Prefix,
            3..10 if may_go_by_link => Selector::Link,
            3..18 => Selector::Tag,
            _ => Selector::Url,
        };
        Purge { document, by, is_soft: false, node: self.rng.usize(..self.plan.nodes()) }
    }

    /// A visit for all of the document.
    fn by(&mut self, person: Person, document: Document) -> Visit {
        let protocol: Protocol = self.pick(self.plan.protocols());
        let node = self.rng.usize(..self.plan.nodes());
        let coding = self.pick([None, Some("gzip"), Some("br"), Some("zstd")]);
        let cue = self.pick(Cue::all_for(document.resource).iter().copied());
        let script_site =
            self.pick([None, Some(PARTNER_SITE), Some(OTHER_SITE)]).filter(|_| self.plan.has(Feature::Cors));
        let dictionary = (document.resource == Resource::Script).then(|| self.version_of(document));
        Visit { coding, dictionary, cue, script_site, ..Visit::plain(person, protocol, node, document) }
    }

    /// After the steps so far, for a document that no visitor changes.
    fn version_of(&self, document: Document) -> u32 {
        1 + self.steps.iter().filter(|step| **step == Step::Edit(document)).count() as u32
    }

    /// A visit by someone who may have the document, and whom the origin does not know, or knows only by a role.
    fn anonymous(&mut self, document: Document) -> Visit {
        if document.resource.is_for_members() {
            return self.by(Person::Gus, document);
        }
        self.by(if document.area.is_guarded { Person::Dave } else { Person::Stranger }, document)
    }

    fn ask(&mut self, resource: Resource) -> Ask {
        match self.rng.u8(..10) {
            _ if resource.is_query() => Ask::Whole,
            0 => Ask::Head,
            1 => Ask::UnlessVersion(self.rng.u32(1..4)),
            2..6 if self.plan.has(Feature::Ranges) => self.range(resource),
            _ => Ask::Whole,
        }
    }

    /// A range of the video crosses from one slice into the next.
    fn range(&mut self, resource: Resource) -> Ask {
        let start = if resource == Resource::Video { self.rng.usize(1..=2) * MIB - 100 } else { 0 };
        let first = start + self.rng.usize(..100);
        let if_version = (self.rng.u8(..4) == 0).then(|| self.rng.u32(1..4));
        Ask::Range { first, last: first + self.rng.usize(100..2000), if_version }
    }

    fn any_public_document(&mut self) -> Document {
        // The fetch of a file cannot be held back.
        let is_fit = |resource: &Resource| !resource.is_private() && *resource != Resource::Stylesheet;
        let resource = self.pick(self.resources().into_iter().filter(is_fit));
        self.anywhere(resource)
    }

    fn anywhere(&mut self, resource: Resource) -> Document {
        self.pick(self.areas()).document(resource)
    }

    fn people(&self) -> Vec<Person> {
        Person::ALL.into_iter().filter(|person| self.is_on(person.feature())).collect()
    }

    fn areas(&self) -> Vec<Area> {
        Area::ALL.into_iter().filter(|area| area.features().all(|feature| self.plan.has(feature))).collect()
    }

    fn resources(&self) -> Vec<Resource> {
        Resource::TOURED.iter().copied().filter(|resource| self.is_on(resource.feature())).collect()
    }

    fn is_on(&self, needed: Option<Feature>) -> bool {
        needed.is_none_or(|feature| self.plan.has(feature))
    }

    fn some(&mut self, visits: &[Visit], count: usize) -> Vec<Visit> {
        self.rng.choose_multiple(visits.iter().copied(), count)
    }

    fn pick<T>(&mut self, choices: impl IntoIterator<Item = T>) -> T {
        let mut choices: Vec<T> = choices.into_iter().collect();
        choices.swap_remove(self.rng.usize(..choices.len()))
    }
}
