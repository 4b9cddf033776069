//! What a run has really done. A run that did too little fails, since its checks would prove nothing.

use std::collections::BTreeMap;

use super::checks::{self, Conditions};
use super::client::Answer;
use super::config::{OTHER_SITE, PARTNER_SITE};
use super::editions::Cue;
use super::features::{Disturbance, Feature};
use super::members::SUSPENDED;
use super::plan::Plan;
use super::probes::Probe;
use super::site::{Document, Resource};
use super::steps::Visit;
use super::visitors::Person;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Event {
    Served,
    Refused,
    Hit,
    HitWithUnknownCookie,
    HitComparedWithMiss,
    NewVersion,
    ServedOver(Feature),
    ServedBehindGuard,
    RefusedByGuard,
    RewrittenLocation,
    AssembledPage,
    Compressed,
    Delta,
    Hinted,
    Part,
    SliceFetched,
    SearchHit,
    GraphqlHit,
    Mutation,
    PurgeByLink,
    RateLimited,
    WentFirst,
    CameBack,
    ServedUnderMaintenance,
    RefusedUnderMaintenance,
    ServedByConnectionLogin,
    HitWith(Cue),
    Answered(Probe),
    HitForRole,
    VerdictKept,
    RefusedByLoginCheck,
    LoginEnded,
    ServedWithCopiedHeaders,
    ServedByAddressAlone,
    ForcedHit,
    HitByOnResponse,
    KeptOutByOnResponse,
    HitForPartner,
    HitForOtherSite,
    ServedByBackup,
    SharedByWeight,
    ServedWithinRulesRate,
    RateLimitedByRule,
    ScriptRan,
    FileHit,
    FileChanged,
    TimedAtOrigin,
    DiskWrite,
    PeerRequest,
    PurgeDuringFetch,
    ReloadDuringFetch,
    UpgradeDuringFetch,
    CopiesKeptByUpgrade,
    IdleConnections,
    FullMemory,
    SlowRead,
    DiskError,
}

#[derive(Debug, Default)]
pub struct Evidence(BTreeMap<Event, u64>);

impl Evidence {
    pub fn note_if(&mut self, happened: bool, event: Event) {
        if happened {
            self.note(event);
        }
    }

    pub fn note_refusal(&mut self, visit: Visit, answer: &Answer) {
        self.note(Event::Refused);
        self.note_if(answer.says("unauthorized") || answer.says("forbidden"), Event::RefusedByGuard);
        let has_own_limit = visit.document.resource == Resource::SignIn;
        let limited = if has_own_limit { Event::RateLimitedByRule } else { Event::RateLimited };
        self.note_if(answer.says("rate-limited"), limited);
        let turned_away =
            if visit.person == SUSPENDED { Event::LoginEnded } else { Event::RefusedByLoginCheck };
        self.note_if(answer.says("login-refused"), turned_away);
        self.note_if(answer.says("maintenance"), Event::RefusedUnderMaintenance);
    }

    pub fn note_served(&mut self, visit: Visit, conditions: &Conditions, answer: &Answer) {
        let Document { area, resource } = visit.document;
        let is_hit = answer.header("x-cache") == "HIT";
        self.note(Event::Served);
        self.note(Event::ServedOver(visit.protocol.feature()));
        self.note_if(is_hit, Event::Hit);
        self.note_if(is_hit && visit.person == Person::Fay, Event::HitWithUnknownCookie);
        self.note_if(checks::version_in_etag(answer) > Some(1), Event::NewVersion);
        self.note_if(area.is_guarded, Event::ServedBehindGuard);
        self.note_if(is_hit && resource == Resource::Page, Event::AssembledPage);
        self.note_if(answer.message.has("content-encoding"), Event::Compressed);
        self.note_if(answer.header("content-encoding") == "dcz", Event::Delta);
        self.note_if(!answer.hints.is_empty(), Event::Hinted);
        self.note_if(answer.status == 206, Event::Part);
        self.note_if(is_hit && matches!(resource, Resource::Search(_)), Event::SearchHit);
        self.note_if(is_hit && matches!(resource, Resource::Graphql(_)), Event::GraphqlHit);
        self.note_if(conditions.is_maintenance, Event::ServedUnderMaintenance);
        self.note_if(answer.says("connection-login"), Event::ServedByConnectionLogin);
        self.note_if(is_hit, Event::HitWith(visit.cue));
        self.note_if(is_hit && resource == Resource::Lesson, Event::HitForRole);
        self.note_if(resource == Resource::Profile, Event::ServedWithCopiedHeaders);
        self.note_if(
            resource == Resource::Lounge && visit.person.is_in_office(),
            Event::ServedByAddressAlone,
        );
        self.note_if(is_hit && resource == Resource::Feed, Event::ForcedHit);
        self.note_if(is_hit && resource == Resource::Bulletin, Event::HitByOnResponse);
        self.note_if(answer.says("on-response"), Event::KeptOutByOnResponse);
        self.note_if(is_hit && visit.script_site == Some(PARTNER_SITE), Event::HitForPartner);
        self.note_if(is_hit && visit.script_site == Some(OTHER_SITE), Event::HitForOtherSite);
        self.note_if(resource == Resource::Archive, Event::ServedByBackup);
        self.note_if(resource == Resource::SignIn, Event::ServedWithinRulesRate);
        self.note_if(is_hit && resource == Resource::Stylesheet, Event::FileHit);
        self.note_if(answer.says("file-changed"), Event::FileChanged);
        self.note_if(answer.header("server-timing").contains("origin;dur="), Event::TimedAtOrigin);
    }

    pub fn assert_enough_for(&self, plan: &Plan) {
        let mut needed =
            vec![Event::Hit, Event::HitWithUnknownCookie, Event::HitComparedWithMiss, Event::NewVersion];
        needed.extend(plan.features.iter().flat_map(|feature| of_feature(*feature)));
        needed.extend(plan.disturbances.iter().map(|disturbance| of_disturbance(*disturbance)));
        needed
            .extend(plan.disturbances.contains(&Disturbance::Upgrades).then_some(Event::CopiesKeptByUpgrade));
        // In a fleet, the reader's request may go to another node's slot.
        needed.retain(|event| *event != Event::WentFirst || !plan.has(Feature::Fleet));
        for event in needed {
            assert!(self.count(event) > 0, "seed {} had no {event:?}, only {self:?}", plan.seed);
        }
        let is_mostly_served = self.count(Event::Served) > 2 * self.count(Event::Refused);
        assert!(is_mostly_served, "seed {} had too many refusals: {self:?}", plan.seed);
    }

    fn note(&mut self, event: Event) {
        *self.0.entry(event).or_default() += 1;
    }

    fn count(&self, event: Event) -> u64 {
        self.0.get(&event).copied().unwrap_or(0)
    }
}

fn of_feature(feature: Feature) -> Vec<Event> {
    match feature {
        Feature::Guards => vec![Event::ServedBehindGuard, Event::RefusedByGuard],
        Feature::Rewrite => vec![Event::RewrittenLocation],
        Feature::Esi => vec![Event::AssembledPage],
        Feature::Compression => vec![Event::Compressed],
        Feature::Dictionaries => vec![Event::Delta],
        Feature::EarlyHints => vec![Event::Hinted],
        Feature::Ranges => vec![Event::Part],
        Feature::Slices => vec![Event::SliceFetched],
        Feature::CachedPost => vec![Event::SearchHit],
        Feature::Graphql => vec![Event::GraphqlHit, Event::Mutation],
        Feature::Links => vec![Event::PurgeByLink],
        Feature::RateLimits => vec![Event::RateLimited],
        Feature::Readers => vec![Event::WentFirst],
        Feature::HotPages => vec![Event::CameBack],
        Feature::Maintenance => vec![Event::ServedUnderMaintenance, Event::RefusedUnderMaintenance],
        Feature::ConnectionLogins => vec![Event::ServedByConnectionLogin],
        Feature::Conditions => vec![
            Event::HitWith(Cue::App),
            Event::HitWith(Cue::Beta),
            Event::HitWith(Cue::Print),
            Event::Answered(Probe::CapturedRedirect),
        ],
        Feature::ForwardAuth => vec![
            Event::HitForRole,
            Event::HitWith(Cue::ForgedRole),
            Event::VerdictKept,
            Event::RefusedByLoginCheck,
            Event::LoginEnded,
            Event::ServedWithCopiedHeaders,
            Event::ServedByAddressAlone,
        ],
        Feature::Redirects => vec![Event::Answered(Probe::ListedRedirect)],
        Feature::Variants => vec![Event::HitWith(Cue::German), Event::HitWith(Cue::Phone)],
        Feature::Lifetimes => vec![Event::ForcedHit, Event::HitByOnResponse, Event::KeptOutByOnResponse],
        Feature::Cors => {
            vec![Event::HitForPartner, Event::HitForOtherSite, Event::Answered(Probe::Preflight)]
        }
        Feature::Origins => vec![Event::ServedByBackup, Event::SharedByWeight],
        Feature::RuleLimits => {
            vec![Event::ServedWithinRulesRate, Event::RateLimitedByRule, Event::Answered(Probe::LargeBody)]
        }
        Feature::Root => vec![Event::ScriptRan, Event::FileHit, Event::FileChanged],
        Feature::Timing => vec![Event::TimedAtOrigin],
        Feature::Disk => vec![Event::DiskWrite],
        Feature::Fleet => vec![Event::PeerRequest],
        Feature::Http10 | Feature::Http11 | Feature::Http11Tls | Feature::Http2 | Feature::Http3 => {
            vec![Event::ServedOver(feature)]
        }
    }
}

fn of_disturbance(disturbance: Disturbance) -> Event {
    match disturbance {
        Disturbance::Purges => Event::PurgeDuringFetch,
        Disturbance::Reloads => Event::ReloadDuringFetch,
        Disturbance::Upgrades => Event::UpgradeDuringFetch,
        Disturbance::Pauses => Event::IdleConnections,
        Disturbance::FullMemory => Event::FullMemory,
        Disturbance::SlowDisk => Event::SlowRead,
        Disturbance::FailingDisk => Event::DiskError,
    }
}
