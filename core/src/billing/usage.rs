//! What a provider says that a request used.

use std::num::NonZeroI64;
use std::ops::Add;

use serde::{Deserialize, Serialize};

use super::{Dollars, Tokens};
use crate::history::Key;

/// No provider caches a shorter prompt.
pub const CACHEABLE_TOKENS: Tokens = Tokens(1024);

/// The tokens of one request, or of many. The three kinds of input do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Counts {
    #[serde(rename = "input")]
    pub new: Tokens,
    #[serde(rename = "cache_write")]
    pub written: Tokens,
    /// The part of `written` that is kept for the long lifetime.
    #[serde(skip)]
    pub long_written: Tokens,
    #[serde(rename = "cache_read")]
    pub cached: Tokens,
    pub output: Tokens,
}

impl Counts {
    /// The size of the prompt.
    pub fn input(&self) -> Tokens {
        self.cached + self.written + self.new
    }

    /// Combines each kind of tokens with the same kind of `other`.
    pub fn zip(self, other: Self, combine: impl Fn(Tokens, Tokens) -> Tokens) -> Self {
        Self {
            new: combine(self.new, other.new),
            written: combine(self.written, other.written),
            long_written: combine(self.long_written, other.long_written),
            cached: combine(self.cached, other.cached),
            output: combine(self.output, other.output),
        }
    }
}

impl Add for Counts {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.zip(other, Tokens::add)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Usage {
    pub counts: Counts,
    /// Without this, nothing is billed as cached, but that is no evidence of a miss.
    pub tells_reads: bool,
    /// Whether the provider said for how long it keeps what was written.
    pub tells_lifetime: bool,
    /// Work that is billed on top of the counts.
    pub passes: Vec<Pass>,
    /// What the provider says that it charged.
    pub cost: Option<Dollars>,
    pub tier: Tier,
    pub reply: Option<ReplyId>,
}

/// Stands for the id that the provider gave its reply, which both the proxy and the agent see.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ReplyId(pub NonZeroI64);

impl ReplyId {
    pub fn of(id: &str) -> Option<Self> {
        let hash = i64::from_le_bytes(*Key::of([id]).0.first_chunk()?);
        NonZeroI64::new(hash).filter(|_| !id.is_empty()).map(Self)
    }
}

/// A pass of the provider's over a history, such as to summarise it before it answers.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pass {
    /// `None` for the request's own.
    pub model: Option<String>,
    pub counts: Counts,
}

impl Usage {
    pub fn cached(&self) -> Option<Tokens> {
        self.tells_reads.then_some(self.counts.cached)
    }

    /// All that was billed.
    pub fn billed(&self) -> Counts {
        self.passes.iter().fold(self.counts, |sum, pass| sum + pass.counts)
    }

    /// Whether the end of the prompt was given the long cache lifetime, if the counts show it. Lifetimes can be mixed,
    /// and the long one comes first.
    pub fn is_kept_long(&self) -> Option<bool> {
        let Counts { written, long_written, .. } = self.counts;
        (self.tells_lifetime && written > Tokens::ZERO).then_some(long_written >= written)
    }

    /// Where the provider does not say how long it keeps what was written, that is as long as the request asked.
    pub fn as_asked(mut self, is_long: bool) -> Self {
        if !self.tells_lifetime && is_long {
            self.counts.long_written = self.counts.written;
        }
        self
    }
}

/// The speed or class of service that a request was billed at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Tier {
    #[default]
    Standard,
    Fast,
    Ultrafast,
    Priority,
    Flex,
    Batch,
}

impl Tier {
    /// From a `speed` or a `service_tier`. `None` for the standard one, whatever it is called.
    pub fn named(name: &str) -> Option<Self> {
        [Self::Fast, Self::Ultrafast, Self::Priority, Self::Flex, Self::Batch].into_iter().find(|it| it.name() == name)
    }

    /// Empty for the standard tier.
    pub fn name(self) -> &'static str {
        ["", "fast", "ultrafast", "priority", "flex", "batch"][self as usize]
    }
}
