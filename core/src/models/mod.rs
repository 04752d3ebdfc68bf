//! What is known about models: prices, how their cache works, and whether they bind history.

mod list;
mod schedule;
mod table;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use foldhash::HashMap;
use serde::Deserialize;

use self::list::PriceList;
use self::schedule::Schedule;
use self::table::{Alias, CacheRules, OwnModel, Table, fits};
use crate::bill::{Rates, Tier, Usage};
use crate::history::History;
use crate::text::start_of;
use crate::time::Timestamp;

/// Agents' histories of code and JSON run at about this. It serves where a provider reports no usage.
pub const BYTES_PER_TOKEN: f64 = 3.8;
/// What to tell someone whose price is a guess.
pub const HOW_TO_SET_A_PRICE: &str = "To set a price, add a [[model]] with name, matches, input, cached and output to models.toml in the data directory.";
/// Where the list has no price for a read there may still be a cache, so decisions take it to be a valuable one.
const UNLISTED_READ_SHARE: f64 = 0.02;
/// Requests choose the names, so those that are remembered are bounded in length and number.
const NAME_BYTES: usize = 300;
const MOST_REMEMBERED: usize = 256;

/// A `models.toml`. It needs [`Models::with_list`] to know any price but the file's own.
#[derive(Debug, Deserialize)]
#[serde(transparent)]
pub struct Models {
    table: Table,
    #[serde(skip)]
    list: PriceList,
    /// By host and name.
    #[serde(skip)]
    found: Mutex<HashMap<(String, String), Model>>,
}

/// The fields hold the prices that decisions weigh, in dollars for a million tokens. A bill takes [`Model::rates`].
#[derive(Clone, Debug)]
pub struct Model {
    /// What it is priced as: a name from the price list or from `models.toml`, and never from a request.
    pub name: String,
    pub input: f64,
    pub cached: f64,
    write: f64,
    long_write: f64,
    pub output: f64,
    is_guessed: bool,
    schedule: Arc<Schedule>,
    rules: Arc<CacheRules>,
}

/// The state of the provider's prompt cache when a request arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cache {
    Warm,
    /// This request writes everything anew in any case.
    Lapsed,
    /// The provider keeps reporting that nothing was cached.
    Absent,
}

impl Models {
    /// Takes the text of `config/prices.tsv`.
    pub fn with_list(self, list: &'static str) -> Self {
        Self { list: PriceList(list), ..self }
    }

    /// Its fields hold the earliest prices, until [`Model::at`] gives it a time.
    pub fn find(&self, host: &str, name: &str) -> Model {
        let key = (host.to_ascii_lowercase(), start_of(name, NAME_BYTES).to_ascii_lowercase());
        let found = || self.found.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(model) = found().get(&key) {
            return model.clone();
        }
        let model = self.search(&key.0, &key.1);
        let mut found = found();
        if found.len() >= MOST_REMEMBERED {
            found.clear();
        }
        found.insert(key, model.clone());
        model
    }

    fn search(&self, host: &str, name: &str) -> Model {
        let Table { model, alias, guess, cache, unknown } = &self.table;
        let own = |own: &OwnModel, is_guessed| Model::new(&own.name, own.schedule(), own.rules(), is_guessed);
        if let Some(model) = model.iter().find(|model| model.fits(host, name)) {
            return own(model, false);
        }
        let stand_in = |list: &[Alias], name: &str| {
            list.iter().find(|alias| alias.fits(host, name)).map(|alias| alias.priced_as.to_ascii_lowercase())
        };
        let name = stand_in(alias, name).unwrap_or_else(|| name.to_owned());
        let listed = self.list.find(host, &name);
        let is_guessed = listed.is_none();
        let prices = listed.or_else(|| self.list.find(host, &stand_in(guess, &name)?));
        let (priced_as, schedule) = match prices {
            Some((name, schedule)) => (name, schedule),
            None => (unknown.name.as_str(), unknown.schedule()),
        };
        let rules = cache.iter().find(|rules| fits(rules.matches.as_ref(), &name)).cloned();
        Model::new(priced_as, schedule, rules.unwrap_or_else(|| unknown.rules()), is_guessed)
    }

    /// Up to three known names that are spelt most like `name`.
    pub fn nearest(&self, name: &str) -> Vec<String> {
        let name = start_of(name, NAME_BYTES).to_ascii_lowercase();
        let own = self.table.model.iter().map(|model| model.name.as_str());
        let known = own.chain(self.list.names().map(|name| -> &str { name }));
        let mut ranked: Vec<_> = known.map(|known| (edit_distance(known, &name), known)).collect();
        ranked.sort_unstable();
        ranked.dedup();
        ranked.into_iter().take(3).map(|(_, known)| known.to_owned()).collect()
    }

    /// Names the first price that cannot be right.
    pub fn check(&self) -> Result<(), String> {
        let Table { model, cache, unknown, .. } = &self.table;
        if let Some(model) = model.iter().chain([unknown]).find(|model| !model.schedule().is_sound()) {
            return Err(format!("the prices of {:?} must be numbers from 0 up", model.name));
        }
        if cache.iter().filter_map(|rules| rules.long_write_factor).any(|factor| !factor.is_finite() || factor < 0.0) {
            return Err("long_write_factor must be a number from 0 up".to_owned());
        }
        Ok(())
    }
}

fn edit_distance(one: &str, other: &str) -> usize {
    let mut row: Vec<_> = (0..=other.len()).collect();
    for letter in one.bytes() {
        let mut diagonal = row[0];
        row[0] += 1;
        for (index, own) in other.bytes().enumerate() {
            let best = (diagonal + usize::from(letter != own)).min(row[index] + 1).min(row[index + 1] + 1);
            diagonal = std::mem::replace(&mut row[index + 1], best);
        }
    }
    row[other.len()]
}

impl Model {
    fn new(name: &str, schedule: Schedule, rules: CacheRules, is_guessed: bool) -> Self {
        let schedule = Arc::new(schedule.with_long_write(rules.long_write_factor));
        let (name, rules) = (name.to_owned(), rules.into());
        let [input, cached, write, long_write, output] = [0.0; 5];
        Self { name, input, cached, write, long_write, output, is_guessed, schedule, rules }.at(Timestamp(0))
    }

    /// Whether no price is known for the model, so that its dollars are a guess.
    pub fn is_guessed(&self) -> bool {
        self.is_guessed
    }

    /// Whether the cost of `usage` is a guess: the provider named none, and the model or its tier has no known price.
    pub fn guesses(&self, usage: &Usage) -> bool {
        usage.cost.is_none() && (self.is_guessed || !self.schedule.has(usage.tier))
    }

    /// The prices of a request that was made `at` a time.
    pub fn rates(&self, at: Timestamp, usage: &Usage) -> Rates {
        let summarised = usage.billed().input() - usage.input();
        self.schedule.rates(at, usage.tier, usage.input().max(summarised))
    }

    /// The model at the prices of one moment.
    pub fn at(self, now: Timestamp) -> Self {
        let Rates { input, cached, write, long_write, output } = self.schedule.rates(now, Tier::Standard, 0);
        let cached = if self.schedule.prices_reads() { cached } else { input * UNLISTED_READ_SHARE };
        Self { input, cached, write, long_write, output, ..self }
    }

    /// The price of a token that is not yet cached. `long` is whether the request asks for the long cache lifetime.
    pub fn write(&self, long: bool) -> f64 {
        if long { self.long_write } else { self.write }
    }

    /// The idle time after which the cache has surely lapsed, if there is one.
    pub fn lifetime(&self, long: bool) -> Option<Duration> {
        Some(self.rules.long_lifetime_minutes.filter(|_| long).or(self.rules.lifetime_minutes)?.0)
    }

    /// Whether the cache holds only prompts that end at a breakpoint, and not every prefix.
    pub fn has_breakpoints(&self) -> bool {
        self.rules.lookback.or(self.rules.lookback_blocks).is_some()
    }

    /// How many turns back from the end of `history` the provider looks for a cached prefix, if not all of them.
    pub fn lookback(&self, history: &History) -> Option<usize> {
        let by_blocks = self.rules.lookback_blocks.map(|blocks| history.turns_within(blocks));
        self.rules.lookback.into_iter().chain(by_blocks).min()
    }

    pub fn binds_history(&self, signed_reasoning: bool) -> bool {
        self.rules.binds_history.unwrap_or(signed_reasoning)
    }
}
