//! Prices a proxied request, and what trommel saved in it.

use trommel_core::billing::{Purpose, Record, Tokens, Usage};
use trommel_core::conversation::{CacheOutcome, Role};
use trommel_core::planning::Effect;
use trommel_core::reason::Reason;
use trommel_core::saving::{CountedEdits, Saving};
use trommel_core::time::Timestamp;

use super::Facts;

/// One proxied request, from its arrival to the end of its response.
pub struct Proxied {
    pub at: Timestamp,
    /// `None` for a request that was not understood.
    pub effect: Option<Effect>,
    pub status: u16,
    pub usage: Option<Usage>,
    pub cache: CacheOutcome,
    pub facts: Facts,
}

impl Proxied {
    /// Without the tokenizer, so a cut is sized by its bytes.
    pub fn account(&self) -> (Record, Saving) {
        self.account_for(&CountedEdits::default(), Tokens::ZERO)
    }

    /// `unreported` is the output that the provider gave no count for.
    pub(super) fn account_for(&self, edits: &CountedEdits, unreported: Tokens) -> (Record, Saving) {
        let Self { at, ref cache, ref facts, .. } = *self;
        let purpose = match facts.role {
            _ if !(200..300).contains(&self.status) => Purpose::Failure,
            _ if facts.is_ping => Purpose::Ping,
            Some(Role::Side) => Purpose::Side,
            _ => Purpose::Work,
        };
        let mut usage = self.usage.clone().map(|usage| usage.as_asked(cache.is_long)).unwrap_or_default();
        usage.counts.output += unreported;
        let mut record = Record { at, purpose, usage, miss: cache.miss.clone().map(Box::new), ..Record::default() };
        // A refused request is not billed, so it saves nothing either.
        let Some(effect) = self.effect.as_ref().filter(|_| purpose != Purpose::Failure) else {
            return (record, Saving::default());
        };
        let is_reported = record.usage.billed().input().0 > 0;
        if !is_reported {
            record.usage = effect.likely_usage(record.usage);
        }
        record.prefix = effect.tokens(effect.prefix_bytes as i64, record.usage.counts.input());
        let rates = record.price(&effect.model, |name| effect.models.find(&effect.host, name));
        let saving = Saving::of(effect, edits, &record, rates, cache, is_reported);
        record.saved = saving.total();
        (record, saving)
    }

    /// What came of it, by the name that the ledger stores.
    pub(super) fn outcome(&self) -> &'static str {
        match &self.effect {
            Some(_) if self.facts.is_ping => "ping",
            Some(effect) if !effect.removed.is_empty() => "shortened",
            _ => self.lack().name(),
        }
    }

    /// Why it saved nothing, if that is so.
    pub(super) fn reason(&self, record: &Record) -> Option<Reason> {
        match (self.facts.reason, &self.effect) {
            _ if record.saved.0 > 0.0 => None,
            (Some(reason), _) => Some(reason),
            _ if record.purpose == Purpose::Failure => Some(Reason::Failed),
            _ if self.facts.is_ping => None,
            _ if record.saved.0 < 0.0 => Some(Reason::NetLoss),
            (_, Some(effect)) if !effect.removed.is_empty() => None,
            (_, effect) => Some(effect.as_ref().and_then(|effect| effect.reason).unwrap_or(self.lack())),
        }
    }

    fn lack(&self) -> Reason {
        match &self.effect {
            None => Reason::NotUnderstood,
            Some(effect) if effect.has_results => Reason::NothingToCut,
            Some(_) => Reason::NoToolOutput,
        }
    }
}
