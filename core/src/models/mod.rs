//! Finds what is known about a model, in `models.toml` and in the public price list.

mod list;
mod model;
mod schedule;
mod table;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use foldhash::HashMap;
use serde::Deserialize;

use self::list::PriceList;
pub use self::model::{Cache, Model};
use self::table::{Alias, OwnModel, Table, fits};
use crate::text::start_of;

/// What to tell someone whose price is a guess.
pub const HOW_TO_SET_A_PRICE: &str = "To set a price, add a [[model]] with name, matches, input, cached and output to models.toml in the data directory.";
/// Requests choose the names, so those that are remembered are bounded in length and number.
const NAME_BYTES: usize = 300;
const MOST_REMEMBERED: usize = 256;

/// A model's name without what does not change the model: a gateway's prefix, a date, or the size of its window.
pub fn plain_name(name: &str) -> &str {
    let name = name.rsplit('/').next().and_then(|name| name.split('[').next()).unwrap_or(name);
    let is_date = |end: &str| end.len() == 8 && end.bytes().all(|byte| byte.is_ascii_digit());
    name.rsplit_once('-').filter(|(_, end)| is_date(end)).map_or(name, |(start, _)| start)
}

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

    /// The name of the newest model of the same class.
    pub fn newest_like(&self, name: &str) -> Option<&str> {
        let name = name.to_ascii_lowercase();
        self.table.newest.iter().find(|newest| newest.fits("", &name)).map(|newest| newest.priced_as.as_str())
    }

    /// Finds one host's models, which is quick for a run of the same name.
    pub fn by_name<'a>(&'a self, host: &'a str) -> impl FnMut(&Arc<str>) -> Rc<Model> + 'a {
        let mut last: Option<(Arc<str>, Rc<Model>)> = None;
        move |name| {
            last.take_if(|(known, _)| known != name);
            last.get_or_insert_with(|| (name.clone(), self.find(host, name).into())).1.clone()
        }
    }

    fn search(&self, host: &str, name: &str) -> Model {
        let Table { model, alias, guess, cache, unknown, .. } = &self.table;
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
        let mut ranked: Vec<_> = known.map(|known| (strsim::levenshtein(known, &name), known)).collect();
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
