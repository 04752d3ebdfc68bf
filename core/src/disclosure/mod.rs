//! `skills.disclosure`: keeps the descriptions of the skills that fit the task, and the names of all.

pub mod catalog;

use self::catalog::{Catalog, Skill};
use crate::billing::{Dollars, Price, Tokens};
use crate::decision::Decision;
use crate::history::{Form, RecallId, Rewrite};
use crate::output::RecallMarkers;
use crate::questions::{MAY_FIT, Ratings, SKILL};

/// With less description than this, there is too little to save for the risk of a missed skill.
const SMALL_BYTES: usize = 1500;
/// The share of the descriptions' bytes that goes to the best of the doubtful skills. Shared words alone miss more.
const DOUBTFUL_SHARE: f64 = 0.26;
const DOUBTFUL_SHARE_BY_WORDS: f64 = 0.5;
/// An announcement interrupts a person's turn, so it names only the best few.
const MAX_ANNOUNCED: usize = 5;
/// The requests of an average run.
const REQUESTS: f64 = 40.0;
/// How often a conversation finds its system text cached by an earlier one.
const SHARED_CHANCE: f64 = 0.5;

/// A catalog that has not been sent yet.
pub struct NewCatalog {
    pub catalog: Catalog,
    pub task: String,
    /// All that the person has said, in which they may have named a skill.
    pub said: String,
    pub prices: Prices,
    pub markers: RecallMarkers,
}

#[derive(Clone, Copy)]
pub struct Prices {
    pub cached: Price,
    pub write: Price,
    /// The bytes, catalog included, that other conversations could share in the cache if the catalog were the same.
    pub shared_bytes: usize,
}

impl Prices {
    /// The dollars that hiding `removed` bytes is expected to save.
    fn gain(self, removed: usize) -> Dollars {
        let lost_sharing = Tokens::of_bytes(self.shared_bytes) * (self.write - self.cached) * SHARED_CHANCE;
        Tokens::of_bytes(removed) * (self.write + self.cached * REQUESTS) - lost_sharing
    }
}

impl NewCatalog {
    /// The dollars that hang on a judge's ratings. `None` if the catalog goes whole in any case.
    pub fn stake(&self) -> Option<Dollars> {
        let bytes = described_bytes(&self.catalog.skills);
        let stake = self.prices.gain(bytes * 3 / 4);
        (bytes >= SMALL_BYTES && stake > Dollars::ZERO && !self.task.is_empty() && self.markers.can_recall())
            .then_some(stake)
    }
}

/// The skills as a judge is asked about them.
pub fn as_items(skills: &[Skill]) -> Vec<String> {
    skills.iter().map(|skill| format!("{}: {}", skill.name.replace(['-', '_'], " "), skill.description)).collect()
}

fn described_bytes(skills: &[Skill]) -> usize {
    skills.iter().map(|skill| skill.description.len()).sum()
}

/// Hides descriptions. The rewrite's one part takes the catalog's place.
pub fn hide(new: &NewCatalog, ratings: &Ratings) -> Option<Rewrite> {
    let (catalog, said) = (&new.catalog, spelled(&new.said));
    let share = if ratings.by_words_alone { DOUBTFUL_SHARE_BY_WORDS } else { DOUBTFUL_SHARE };
    let mut room = (described_bytes(&catalog.skills) as f64 * share) as usize;
    // A skill that the judge did not rate stays described.
    let mut described = vec![true; catalog.skills.len()];
    for (index, probability) in ratings.ranked() {
        let skill = &catalog.skills[index];
        let fits = probability >= SKILL.questions[0].threshold || (probability >= MAY_FIT && room > 0);
        described[index] = fits || is_named(skill, &said) || skill.description.is_empty();
        room = room.saturating_sub(skill.description.len());
    }
    let id = new.markers.id(&catalog.text);
    let hidden = described.iter().filter(|described| !**described).count();
    let sent = format!(
        "{}\n[trommel omitted {hidden} descriptions that seem unrelated to the task. Those skills work as before; recall: {}]",
        catalog.with_only(&described),
        new.markers.way_to(&id),
    );
    let removed = catalog.text.len().checked_sub(sent.len())?;
    let reason = format!("{hidden} of {} skills do not fit the task", described.len());
    (new.prices.gain(removed) > Dollars::ZERO).then(|| rewrite(catalog.text.clone(), sent, Some(id), reason))
}

/// Describes the hidden skills that a new turn calls for. The rewrite's one part is appended to that turn.
pub fn announce(hidden: &[Skill], said: &str, ratings: &Ratings) -> Option<Rewrite> {
    let threshold = SKILL.questions[0].threshold;
    let fitting: Vec<_> =
        ratings.ranked().into_iter().filter(|(_, probability)| *probability >= threshold).take(MAX_ANNOUNCED).collect();
    let said = spelled(said);
    let wanted = hidden
        .iter()
        .enumerate()
        .filter(|(index, skill)| is_named(skill, &said) || fitting.iter().any(|(fit, _)| fit == index));
    let lines: Vec<_> = wanted.map(|(_, skill)| announcement(skill)).collect();
    let text = format!("\n\n[trommel: these skills were listed by name only, and may fit this turn]{}", lines.concat());
    (!lines.is_empty())
        .then(|| rewrite(String::new(), text, None, format!("{} hidden skills fit a new turn", lines.len())))
}

pub fn announcement(skill: &Skill) -> String {
    format!("\n- {}: {}", skill.name, skill.description)
}

fn rewrite(original: String, sent: String, recall: Option<RecallId>, reason: String) -> Rewrite {
    let form = Form::new(Decision::Disclosure, vec![Some(sent.clone())], recall);
    Rewrite { form, original, sent, label: "skill catalog".to_owned(), reason }
}

/// Lower-case words between single spaces, so that `PDF tools` names `pdf-tools`.
fn spelled(text: &str) -> String {
    let words: Vec<_> = text
        .split(|letter: char| !letter.is_ascii_alphanumeric() && letter.is_ascii())
        .filter(|word| !word.is_empty())
        .collect();
    format!(" {} ", words.join(" ").to_lowercase())
}

fn is_named(skill: &Skill, said: &str) -> bool {
    let name = spelled(skill.name.rsplit(':').next().unwrap_or_default());
    // Chinese and Japanese put no space around a name.
    let is_whole = |(at, name): (usize, &str)| {
        let is_apart = |letter: Option<char>| letter.is_none_or(|letter| !letter.is_ascii_alphanumeric());
        is_apart(said[..at].chars().next_back()) && is_apart(said[at + name.len()..].chars().next())
    };
    !name.trim().is_empty() && said.match_indices(name.trim()).any(is_whole)
}
