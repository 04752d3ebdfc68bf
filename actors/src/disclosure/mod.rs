//! `skills.disclosure`: keeps the descriptions of the skills that fit the task, and the names of all.

pub mod catalog;

use std::sync::Arc;

use actix::{Actor, Addr, Context, Handler, Message, ResponseFuture};

use self::catalog::{Catalog, Skill};
use crate::decision::Decision;
use crate::history::{Form, RecallId, Rewrite};
use crate::judge::questions::{MAY_FIT, SKILL};
use crate::judge::{Docket, Inquiry, Judge, Ratings};
use crate::models::BYTES_PER_TOKEN;
use crate::output::Signpost;
use crate::work::{Panicked, isolated};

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

pub struct Disclosure(pub Addr<Judge>);

impl Actor for Disclosure {
    type Context = Context<Self>;
}

/// Hides descriptions in a new catalog. The rewrite's one part takes the catalog's place.
#[derive(Message)]
#[rtype(result = "Result<Option<Rewrite>, Panicked>")]
pub struct Filter {
    pub catalog: Catalog,
    pub task: String,
    /// All that the person has said, in which they may have named a skill.
    pub said: String,
    pub prices: Prices,
    pub signpost: Signpost,
    pub docket: Arc<Docket>,
}

/// Dollars for a million tokens.
#[derive(Clone, Copy)]
pub struct Prices {
    pub cached: f64,
    pub write: f64,
    /// The bytes, catalog included, that other conversations could share in the cache if the catalog were the same.
    pub shared_bytes: usize,
}

impl Prices {
    /// The dollars that hiding `removed` bytes is expected to save.
    fn gain(self, removed: usize) -> f64 {
        let (removed, shared) = (removed as f64, self.shared_bytes as f64);
        let lost_sharing = SHARED_CHANCE * shared * (self.write - self.cached);
        (removed * (self.write + REQUESTS * self.cached) - lost_sharing) / BYTES_PER_TOKEN / 1e6
    }
}

impl Handler<Filter> for Disclosure {
    type Result = ResponseFuture<Result<Option<Rewrite>, Panicked>>;

    fn handle(&mut self, filter: Filter, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            let bytes = described_bytes(&filter.catalog.skills);
            let stake = filter.prices.gain(bytes * 3 / 4);
            if bytes < SMALL_BYTES || stake <= 0.0 || filter.task.is_empty() || !filter.signpost.can_recall() {
                return Ok(None);
            }
            let Some(ratings) = rate(&judge, &filter.catalog.skills, &filter.task, Some(stake), &filter.docket).await
            else {
                return Ok(None);
            };
            isolated(bytes, move || hide(&filter, &ratings)).await
        })
    }
}

/// Describes the hidden skills that a new turn calls for. The rewrite's one part is appended to that turn.
#[derive(Message)]
#[rtype(result = "Option<Rewrite>")]
pub struct Announce {
    pub hidden: Vec<Skill>,
    pub said: String,
    pub docket: Arc<Docket>,
}

impl Handler<Announce> for Disclosure {
    type Result = ResponseFuture<Option<Rewrite>>;

    fn handle(&mut self, Announce { hidden, said, docket }: Announce, _: &mut Context<Self>) -> Self::Result {
        let judge = self.0.clone();
        Box::pin(async move {
            announce(&hidden, &said, &rate(&judge, &hidden, &said, None, &docket).await.unwrap_or_default())
        })
    }
}

async fn rate(
    judge: &Addr<Judge>,
    skills: &[Skill],
    goal: &str,
    stake: Option<f64>,
    docket: &Arc<Docket>,
) -> Option<Ratings> {
    let items =
        skills.iter().map(|skill| format!("{}: {}", skill.name.replace(['-', '_'], " "), skill.description)).collect();
    let inquiry =
        Inquiry { topic: &SKILL, docket: docket.clone(), goal: goal.to_owned(), activity: String::new(), items, stake };
    Judge::ask(judge, inquiry).await.ok()
}

fn described_bytes(skills: &[Skill]) -> usize {
    skills.iter().map(|skill| skill.description.len()).sum()
}

/// The rated skills, from the best.
fn ranked(ratings: &Ratings) -> Vec<(usize, f32)> {
    let mut ranked: Vec<_> =
        ratings.firsts().enumerate().filter_map(|(skill, probability)| Some((skill, probability?))).collect();
    ranked.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    ranked
}

fn hide(filter: &Filter, ratings: &Ratings) -> Option<Rewrite> {
    let (catalog, said) = (&filter.catalog, spelled(&filter.said));
    let share = if ratings.by_words_alone { DOUBTFUL_SHARE_BY_WORDS } else { DOUBTFUL_SHARE };
    let mut room = (described_bytes(&catalog.skills) as f64 * share) as usize;
    // A skill that the judge did not rate stays described.
    let mut described = vec![true; catalog.skills.len()];
    for (index, probability) in ranked(ratings) {
        let skill = &catalog.skills[index];
        let fits = probability >= SKILL.questions[0].threshold || (probability >= MAY_FIT && room > 0);
        described[index] = fits || is_named(skill, &said) || skill.description.is_empty();
        room = room.saturating_sub(skill.description.len());
    }
    let id = filter.signpost.id(&catalog.text);
    let hidden = described.iter().filter(|described| !**described).count();
    let sent = format!(
        "{}\n[trommel omitted {hidden} descriptions that seem unrelated to the task. Those skills work as before; recall: {}]",
        catalog.with_only(&described),
        filter.signpost.way_to(&id),
    );
    let removed = catalog.text.len().checked_sub(sent.len())?;
    let reason = format!("{hidden} of {} skills do not fit the task", described.len());
    (filter.prices.gain(removed) > 0.0).then(|| rewrite(catalog.text.clone(), sent, Some(id), reason))
}

fn announce(hidden: &[Skill], said: &str, ratings: &Ratings) -> Option<Rewrite> {
    let threshold = SKILL.questions[0].threshold;
    let fitting: Vec<_> =
        ranked(ratings).into_iter().filter(|(_, probability)| *probability >= threshold).take(MAX_ANNOUNCED).collect();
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
    let form = Form { decision: Decision::Disclosure, parts: vec![Some(sent.clone())], recall, targets: Vec::new() };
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
