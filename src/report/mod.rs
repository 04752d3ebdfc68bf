//! The whole bill: where it went, why the cache missed, and what would lower it. `docs/report.md` describes it.

mod compaction;
mod csv;
mod keep_warm;
mod ledger;
mod logs;
mod remedies;
mod screen;
mod steps;
mod window;
pub mod words;

use serde::{Deserialize, Serialize};
use trommel_core::bill::Split;
use trommel_core::experiment::Comparison;
use trommel_core::time::Timestamp;

pub use self::csv::csv;
pub use self::ledger::from_ledger;
pub use self::logs::from_logs;
pub use self::screen::{heading, screen, table};
pub use self::window::Window;
use self::words::{count, money, percent};

const DEAREST_MISSES: usize = 10;
/// A remedy that saves a smaller share of the bill is no headline.
const NOTABLE_SHARE: f64 = 0.02;

/// Money is in dollars.
#[derive(Default, Serialize)]
pub struct Report {
    pub source: Source,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub sentence: String,
    pub requests: u64,
    pub conversations: u64,
    pub dollars: f64,
    /// Net, and not part of `dollars`.
    pub saved: f64,
    pub guessed_models: Vec<String>,
    pub tokens: Tokens,
    pub spend: Spend,
    pub by: By,
    pub groups: Vec<Group>,
    pub prefix: Vec<PrefixPart>,
    pub misses: Vec<Misses>,
    pub dearest_misses: Vec<DearMiss>,
    pub remedies: Vec<Remedy>,
    /// Every size that was tried, whether it pays or not.
    pub compaction: Vec<compaction::Compaction>,
    /// What the figures cannot say.
    pub notes: Vec<String>,
    pub experiment: Option<Comparison>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    #[default]
    Ledger,
    Logs,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum By {
    Day,
    Project,
    #[default]
    Model,
    Conversation,
    #[serde(alias = "person")]
    #[value(alias = "person")]
    User,
}

/// The kinds do not overlap, so `input` is what was not cached.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Tokens {
    pub input: u64,
    pub cache_write: u64,
    pub cache_read: u64,
    pub output: u64,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Spend {
    #[serde(flatten)]
    pub split: Split,
    /// The cost of requests that were recorded without a split.
    pub unsplit: f64,
}

#[derive(Default, Serialize)]
pub struct Group {
    pub name: String,
    pub requests: u64,
    pub dollars: f64,
    pub saved: f64,
    pub spend: Spend,
    /// Whether any of its prices is a guess.
    pub guessed: bool,
}

#[derive(Serialize)]
pub struct PrefixPart {
    /// `tool`, `server`, `system`, `rules` or `skills`, or from logs `estimate`.
    pub kind: String,
    pub name: String,
    /// In an average request.
    pub tokens: u64,
    pub dollars: f64,
    /// `None` for what cannot be called.
    pub calls: Option<u64>,
}

#[derive(Default, Serialize)]
pub struct Misses {
    pub cause: String,
    pub count: u64,
    pub tokens: u64,
    pub dollars: f64,
}

#[derive(Serialize)]
pub struct DearMiss {
    pub at: Timestamp,
    pub conversation: String,
    pub cause: String,
    pub detail: String,
    pub tokens: u64,
    pub dollars: f64,
}

#[derive(Serialize)]
pub struct Remedy {
    pub name: String,
    pub title: String,
    /// What it would have saved.
    pub dollars: f64,
    /// Of the whole bill, from 0 to 1.
    pub share: f64,
    pub command: String,
    pub note: String,
}

impl Spend {
    fn parts(&self) -> [(&'static str, f64); 6] {
        let Split { prefix, history, new_input, misses, output } = self.split;
        [
            ("prefix", prefix),
            ("history", history),
            ("new input", new_input),
            ("cache misses", misses),
            ("output", output),
            ("not split", self.unsplit),
        ]
    }
}

impl Report {
    fn new(source: Source, window: &Window, by: By) -> Self {
        Self { source, since: window.since, until: window.until, by, ..Self::default() }
    }

    /// Ranks the lists and sums it all up.
    fn finish(mut self, period: &str) -> Self {
        match self.by {
            By::Day => self.groups.sort_by(|a, b| a.name.cmp(&b.name)),
            _ => self.groups.sort_by(|a, b| b.dollars.total_cmp(&a.dollars)),
        }
        self.misses.sort_by(|a, b| b.dollars.total_cmp(&a.dollars));
        remedies::rank(&mut self.remedies, self.dollars);
        if !self.guessed_models.is_empty() {
            self.notes.push(words::guessed_prices(&self.guessed_models));
        }
        self.sentence = self.sum_up(period);
        self
    }

    fn sum_up(&self, period: &str) -> String {
        if self.requests == 0 {
            let source = if self.source == Source::Logs { "The logs record" } else { "trommel has recorded" };
            return format!("{source} no requests{period}.");
        }
        let (requests, conversations) = (count(self.requests, "request"), count(self.conversations, "conversation"));
        let about = if self.guessed_models.is_empty() { "" } else { "about " };
        let mut sentence = format!("{requests} in {conversations} cost {about}{}{period}", money(self.dollars));
        if self.spend.split.misses > 0.0 {
            sentence += &format!(", {} of it for cache misses", percent(self.spend.split.misses, self.dollars));
        }
        if self.saved != 0.0 {
            let verb = if self.saved > 0.0 { "saved" } else { "added" };
            let share = percent(self.saved.abs(), self.dollars + self.saved);
            sentence += &format!("; trommel {verb} {} ({share})", money(self.saved.abs()));
        }
        if let Some(best) = self.remedies.first().filter(|best| best.share >= NOTABLE_SHARE) {
            sentence += &format!("; the best remedy would have saved {}", money(best.dollars));
        }
        sentence + "."
    }
}
