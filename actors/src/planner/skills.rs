//! Finds the places where a request's skill catalogs and announcements stand, and has the new ones decided.

use std::sync::Arc;

use foldhash::HashMap;

use super::attempt::{Attempt, Planner};
use super::step::Sent;
use super::timeline::Timeline;
use crate::disclosure::{Announce, Filter};
use trommel_core::decision::{Decision, Mode};
use trommel_core::disclosure::catalog::{self, Catalog};
use trommel_core::disclosure::{NewCatalog, Prices, announcement};
use trommel_core::history::{Edit, History, Key, Rewrite, Speaker, encode, own_words};

/// A place in a passage that a disclosure may edit.
pub struct Site {
    pub key: Key,
    pub passage: usize,
    pub turn: usize,
    pub place: Place,
}

pub enum Place {
    Catalog(Catalog),
    /// The end of a person's turn, with their words in it.
    TurnEnd(String),
}

/// Catalogs, then the ends of the person's turns that came after one.
pub fn sites(history: &History) -> Vec<Site> {
    let passages = history.passages.iter().enumerate().filter(|(_, passage)| catalog::may_be_in(passage.text.raw()));
    let found = passages.filter_map(|(index, passage)| {
        let text = passage.text.decode()?;
        let catalog = Catalog::find(&text)?;
        (passage.speaker == Speaker::System || !is_pasted(&catalog, &text)).then_some((index, passage.turn, catalog))
    });
    let found: Vec<_> = found.collect();
    let Some(&(_, first_turn, _)) = found.first() else { return Vec::new() };
    let asked: Vec<_> = history.asked().collect();
    let opening = asked.first().map_or("", |(_, words)| words);

    let mut seen: HashMap<Key, usize> = HashMap::default();
    // These keys are part of the stored format.
    let mut key = |kind: &str, text: &str| {
        let key = Key::of([kind, opening, text]);
        key.nth(*seen.entry(key).and_modify(|count| *count += 1).or_insert(0))
    };
    let mut sites = Vec::new();
    for (passage, turn, catalog) in found {
        sites.push(Site { key: key("catalog", &catalog.text), passage, turn, place: Place::Catalog(catalog) });
    }
    for (turn, words) in asked.iter().filter(|(turn, _)| *turn > first_turn) {
        let end = history.passages.partition_point(|passage| passage.turn <= *turn);
        let passage = history.passages[..end].iter().rposition(|passage| passage.words().is_some());
        sites.extend(passage.map(|passage| Site {
            key: key("turn", words),
            passage,
            turn: *turn,
            place: Place::TurnEnd(words.clone()),
        }));
    }
    sites
}

/// Whether a catalog stands among a person's own words, outside the blocks that a harness adds. Its own tag does not
/// count as such a block, since that is pasted along with it.
fn is_pasted(catalog: &Catalog, text: &str) -> bool {
    !own_words(text).trim().is_empty() && own_words(&text.replace("<available_skills>", "")).contains(&catalog.text)
}

/// The edited passages.
pub fn edits(history: &History, sites: &[Site], forms: &HashMap<Key, Arc<Sent>>) -> Vec<Edit> {
    let mut texts: HashMap<usize, String> = HashMap::default();
    for (site, new) in sites.iter().filter_map(|site| Some((site, text_of(forms, site)?))) {
        let text = texts
            .entry(site.passage)
            .or_insert_with(|| history.passages[site.passage].text.decode().unwrap_or_default());
        match &site.place {
            Place::Catalog(catalog) => text.replace_range(catalog.span.clone(), new),
            Place::TurnEnd(_) => text.push_str(new),
        }
    }
    texts
        .into_iter()
        .map(|(passage, text)| Edit { span: history.passages[passage].text.span(), replacement: encode(&text) })
        .collect()
}

/// Bytes that a site's form takes off the prompt.
pub fn removed(forms: &HashMap<Key, Arc<Sent>>, site: &Site) -> Option<i64> {
    let old = if let Place::Catalog(catalog) = &site.place { catalog.text.len() } else { 0 };
    text_of(forms, site).map(|new| old as i64 - new.len() as i64)
}

fn text_of<'a>(forms: &'a HashMap<Key, Arc<Sent>>, site: &Site) -> Option<&'a str> {
    forms.get(&site.key)?.form.parts.first()?.as_deref()
}

impl Planner<'_> {
    /// The form of a new site.
    pub async fn disclose(&self, timeline: &Timeline<'_>, site: &Site, attempt: &mut Attempt) -> Option<Arc<Sent>> {
        if self.mode(Decision::Disclosure) == Mode::Off {
            return None;
        }
        let rewrite = match &site.place {
            Place::Catalog(catalog) => self.filter(site, catalog).await,
            Place::TurnEnd(words) => self.announce(timeline, words).await,
        }?;
        let sent = self.sent(&rewrite);
        self.note(rewrite, attempt);
        sent
    }

    async fn filter(&self, site: &Site, catalog: &Catalog) -> Option<Rewrite> {
        let history = &self.request.history;
        let system = history.passages.iter().take_while(|passage| passage.speaker == Speaker::System);
        let from_its_passage: usize = system.skip(site.passage).map(|passage| passage.text.size()).sum();
        // A cache with breakpoints matches whole blocks. The others match up to the first byte that differs.
        let intact = if self.model.lookback.is_some() { 0 } else { catalog.span.start };
        let filter = NewCatalog {
            catalog: catalog.clone(),
            task: history.task(),
            said: history.asked().map(|(_, words)| words + "\n").collect(),
            prices: Prices {
                cached: self.model.cached,
                write: self.model.write(self.request.long_cache),
                shared_bytes: from_its_passage.saturating_sub(intact),
            },
            markers: self.markers(),
        };
        self.contained(self.crew.disclosure.send(Filter(filter, self.context.clone())).await)?
    }

    async fn announce(&self, timeline: &Timeline<'_>, said: &str) -> Option<Rewrite> {
        let (mut hidden, mut shown) = (Vec::new(), String::new());
        for site in timeline.sites {
            let sent = text_of(&timeline.site_forms, site);
            match &site.place {
                Place::Catalog(catalog) => {
                    hidden.extend(catalog.skills.iter().filter(|_| sent.is_some()).cloned());
                    shown.push_str(sent.unwrap_or(&catalog.text));
                }
                Place::TurnEnd(_) => shown.push_str(sent.unwrap_or_default()),
            }
        }
        hidden.retain(|skill| {
            let is_hidden = !shown.contains(&skill.description);
            shown.push_str(&if is_hidden { announcement(skill) } else { String::new() });
            is_hidden
        });
        if hidden.is_empty() {
            return None;
        }
        self.crew
            .disclosure
            .send(Announce { hidden, said: said.to_owned(), context: self.context.clone() })
            .await
            .ok()?
    }
}
