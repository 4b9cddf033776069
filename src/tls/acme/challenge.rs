//! The ways to prove control of a name, and the order in which they are tried.

use instant_acme::ChallengeType;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Challenge {
    Http,
    TlsAlpn,
    Dns,
}

/// What the choice depends on.
#[derive(Clone, Copy, Default)]
pub struct Facts {
    pub is_wildcard: bool,
    pub has_plain_listener: bool,
    pub may_use_dns: bool,
    /// The name's wildcard is listed too, so the hook can write the same record.
    pub is_apex: bool,
    /// The challenge that last proved a name which had a choice.
    pub last_passed: Option<Challenge>,
    /// How many of this name's attempts in a row have ended in a failed challenge.
    pub failures: usize,
}

/// The challenges for one attempt, best first, and how many orders it may place. A failed challenge ends its order.
pub fn plan(facts: Facts) -> (Vec<Challenge>, usize) {
    let is_possible = |challenge: &Challenge| match challenge {
        Challenge::Http => !facts.is_wildcard && facts.has_plain_listener,
        Challenge::TlsAlpn => !facts.is_wildcard,
        Challenge::Dns => facts.may_use_dns,
    };
    let mut all: Vec<_> =
        [Challenge::Http, Challenge::TlsAlpn, Challenge::Dns].into_iter().filter(is_possible).collect();
    let count = all.len();
    if facts.failures > 0 {
        // Authorities limit failed challenges, so a name that has failed them all tries one at a time.
        all.rotate_left((facts.failures - 1) % count.max(1));
        return (all, 1);
    }
    let first = if facts.is_apex { Some(Challenge::Dns) } else { facts.last_passed };
    all.sort_by_key(|challenge| Some(*challenge) != first);
    (all, count)
}

impl Challenge {
    pub fn kind(self) -> ChallengeType {
        match self {
            Self::Http => ChallengeType::Http01,
            Self::TlsAlpn => ChallengeType::TlsAlpn01,
            Self::Dns => ChallengeType::Dns01,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Http => "HTTP",
            Self::TlsAlpn => "TLS-ALPN",
            Self::Dns => "DNS",
        }
    }

    /// For an operator whose proof the authority did not find.
    pub fn requirement(self) -> &'static str {
        match self {
            Self::Http => "it needs port 80 of the name to lead to `server.listen`",
            Self::TlsAlpn => "it needs port 443 of the name to lead to `tls.listen`, and no proxy to end TLS",
            Self::Dns => "it needs `dns_hook` to end only once every name server has the record",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Challenge::*;
    use super::*;

    #[test]
    fn challenges_are_tried_in_order() {
        let usual = Facts { has_plain_listener: true, ..Facts::default() };
        let hooked = Facts { may_use_dns: true, ..usual };
        for (facts, challenges, orders) in [
            (usual, &[Http, TlsAlpn][..], 2),
            (Facts::default(), &[TlsAlpn], 1),
            (Facts { last_passed: Some(TlsAlpn), ..usual }, &[TlsAlpn, Http], 2),
            (Facts { last_passed: Some(Dns), ..usual }, &[Http, TlsAlpn], 2),
            (hooked, &[Http, TlsAlpn, Dns], 3),
            (Facts { is_apex: true, ..hooked }, &[Dns, Http, TlsAlpn], 3),
            (Facts { is_wildcard: true, failures: 2, ..hooked }, &[Dns], 1),
            (Facts { failures: 1, ..usual }, &[Http, TlsAlpn], 1),
            (Facts { failures: 2, ..usual }, &[TlsAlpn, Http], 1),
        ] {
            assert_eq!(plan(facts), (challenges.to_vec(), orders));
        }
    }
}
