//! What a run may have on, and what may disturb it.

/// Declares an enum with the list of its variants, so that none can be left out of the list.
macro_rules! listed {
    ($name:ident { $($variant:ident),* $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub enum $name {
            $($variant,)*
        }

        impl $name {
            pub const ALL: &[Self] = &[$(Self::$variant,)*];
        }
    };
}

listed!(Feature {
    Guards,
    Rewrite,
    Esi,
    Compression,
    Dictionaries,
    EarlyHints,
    Ranges,
    Slices,
    CachedPost,
    Graphql,
    Links,
    RateLimits,
    Readers,
    HotPages,
    Maintenance,
    ConnectionLogins,
    Conditions,
    ForwardAuth,
    Redirects,
    Variants,
    Lifetimes,
    Cors,
    Origins,
    RuleLimits,
    Root,
    Timing,
    Disk,
    Fleet,
    Http10,
    Http11,
    Http11Tls,
    Http2,
    Http3,
});

listed!(Disturbance { Purges, Reloads, Upgrades, Pauses, FullMemory, SlowDisk, FailingDisk });

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    Http10,
    Http11,
    Http11Tls,
    Http2,
    Http3,
}

impl Feature {
    /// Other features without which it does nothing.
    pub fn needs(self) -> &'static [Feature] {
        match self {
            Self::Slices => &[Self::Disk],
            Self::Dictionaries => &[Self::Compression, Self::Http11Tls],
            Self::EarlyHints => &[Self::Http2],
            _ => &[],
        }
    }
}

impl Disturbance {
    pub fn needs(self) -> Option<Feature> {
        matches!(self, Self::SlowDisk | Self::FailingDisk).then_some(Feature::Disk)
    }
}

impl Protocol {
    pub const ALL: [Self; 5] = [Self::Http10, Self::Http11, Self::Http11Tls, Self::Http2, Self::Http3];

    pub fn feature(self) -> Feature {
        match self {
            Self::Http10 => Feature::Http10,
            Self::Http11 => Feature::Http11,
            Self::Http11Tls => Feature::Http11Tls,
            Self::Http2 => Feature::Http2,
            Self::Http3 => Feature::Http3,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Http10 => "HTTP/1.0",
            Self::Http11 => "HTTP/1.1",
            Self::Http11Tls => "HTTP/1.1 with TLS",
            Self::Http2 => "HTTP/2",
            Self::Http3 => "HTTP/3",
        }
    }

    pub fn has_tls(self) -> bool {
        !matches!(self, Self::Http10 | Self::Http11)
    }
}
