//! Finds the places where a request's skill catalogs and announcements stand, and has the new ones decided.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Deciders, Inputs, Plan, Timeline};
use crate::decision::Decision;
use crate::disclosure::catalog::{self, Catalog, Skill};
use crate::disclosure::{NewCatalog, Prices, announcement};
use crate::history::{Edit, Form, History, Key, Speaker, encode, own_words};

/// A passage in which skills are listed, or may be announced.
pub struct SkillPassage {
    pub(super) key: Key,
    /// The key that it had under the shared token, if a person's is another.
    pub(super) shared_key: Option<Key>,
    pub(super) turn: usize,
    /// Its index in the history's passages.
    passage: usize,
    content: Content,
}

enum Content {
    Catalog(Catalog),
    /// The end of a person's turn, with their words in it.
    TurnEnd(String),
}

impl SkillPassage {
    /// An announcement shows a person's own skills, which another must not get by saying the same words.
    pub fn of_person(self, user: Option<&str>) -> Self {
        match user.filter(|_| !self.is_catalog()) {
            Some(user) => Self { key: self.key.then(Key::of([user])), shared_key: Some(self.key), ..self },
            None => self,
        }
    }

    pub(super) fn is_catalog(&self) -> bool {
        matches!(self.content, Content::Catalog(_))
    }
}

/// Catalogs, then the ends of the person's turns that came after one.
pub fn skill_passages(history: &History) -> Vec<SkillPassage> {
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
    let mut places = Vec::new();
    for (passage, turn, catalog) in found {
        places.push(SkillPassage {
            key: key("catalog", &catalog.text),
            shared_key: None,
            passage,
            turn,
            content: Content::Catalog(catalog),
        });
    }
    for (turn, words) in asked.iter().filter(|(turn, _)| *turn > first_turn) {
        let end = history.passages.partition_point(|passage| passage.turn <= *turn);
        let passage = history.passages[..end].iter().rposition(|passage| passage.words().is_some());
        places.extend(passage.map(|passage| SkillPassage {
            key: key("turn", words),
            shared_key: None,
            passage,
            turn: *turn,
            content: Content::TurnEnd(words.clone()),
        }));
    }
    places
}

/// Whether a catalog stands among a person's own words, outside the blocks that a harness adds. Its own tag does not
/// count as such a block, since that is pasted along with it.
fn is_pasted(catalog: &Catalog, text: &str) -> bool {
    !own_words(text).trim().is_empty() && own_words(&text.replace("<available_skills>", "")).contains(&catalog.text)
}

/// The passages that have a form, each with its new text.
fn edited<'a>(timeline: &'a Timeline<'_>) -> impl Iterator<Item = (&'a SkillPassage, &'a str)> {
    timeline.skills.iter().filter_map(|place| Some((place, new_text(timeline, place)?)))
}

fn new_text<'a>(timeline: &'a Timeline<'_>, place: &SkillPassage) -> Option<&'a str> {
    timeline.skill_forms.get(&place.key)?.parts.first()?.as_deref()
}

pub fn edits(history: &History, timeline: &Timeline<'_>) -> Vec<Edit> {
    let mut texts: HashMap<usize, String> = HashMap::default();
    for (place, new) in edited(timeline) {
        let original = || history.passages[place.passage].text.decode().unwrap_or_default();
        let text = texts.entry(place.passage).or_insert_with(original);
        match &place.content {
            Content::Catalog(catalog) => text.replace_range(catalog.span.clone(), new),
            Content::TurnEnd(_) => text.push_str(new),
        }
    }
    texts
        .into_iter()
        .map(|(passage, text)| Edit {
            span: history.passages[passage].text.span(),
            replacement: encode(&text),
            decision: Decision::Disclosure,
        })
        .collect()
}

/// Bytes that each form takes off the prompt.
pub fn removed(timeline: &Timeline<'_>) -> impl Iterator<Item = i64> {
    edited(timeline).map(|(place, new)| {
        let old = if let Content::Catalog(catalog) = &place.content { catalog.text.len() } else { 0 };
        old as i64 - new.len() as i64
    })
}

/// The form of a new passage.
pub async fn decide(
    inputs: &Inputs<'_>,
    timeline: &Timeline<'_>,
    index: usize,
    deciders: &impl Deciders,
    plan: &mut Plan,
) -> Option<Arc<Form>> {
    if inputs.is_off(Decision::Disclosure) {
        return None;
    }
    let place = &timeline.skills[index];
    let rewrite = match &place.content {
        Content::Catalog(catalog) => deciders.hide_skills(new_catalog(inputs, place.passage, catalog)).await,
        Content::TurnEnd(words) => {
            let hidden = Some(hidden_skills(timeline)).filter(|hidden| !hidden.is_empty())?;
            deciders.announce_skills(hidden, words.clone()).await
        }
    }?;
    let form = inputs.form_to_send(&rewrite);
    plan.note(inputs, place.key, rewrite, |rewrite| rewrite.original.len() as i64 - rewrite.sent.len() as i64);
    form
}

fn new_catalog(inputs: &Inputs<'_>, passage: usize, catalog: &Catalog) -> NewCatalog {
    let Inputs { history, ref model, .. } = *inputs;
    let system = history.passages.iter().take_while(|passage| passage.speaker == Speaker::System);
    let from_its_passage: usize = system.skip(passage).map(|passage| passage.text.size()).sum();
    // A cache with breakpoints matches whole blocks. The others match up to the first byte that differs.
    let intact = if model.has_breakpoints() { 0 } else { catalog.span.start };
    NewCatalog {
        catalog: catalog.clone(),
        task: history.task(),
        said: history.asked().map(|(_, words)| words + "\n").collect(),
        prices: Prices {
            cached: model.weighed.cached,
            write: model.weighed.write(inputs.long_cache),
            shared_bytes: from_its_passage.saturating_sub(intact),
        },
        markers: inputs.markers.clone(),
    }
}

/// The skills whose descriptions the model has not seen.
fn hidden_skills(timeline: &Timeline<'_>) -> Vec<Skill> {
    let (mut hidden, mut shown) = (Vec::new(), String::new());
    for place in timeline.skills {
        let sent = new_text(timeline, place);
        match &place.content {
            Content::Catalog(catalog) => {
                hidden.extend(catalog.skills.iter().filter(|_| sent.is_some()).cloned());
                shown.push_str(sent.unwrap_or(&catalog.text));
            }
            Content::TurnEnd(_) => shown.push_str(sent.unwrap_or_default()),
        }
    }
    hidden.retain(|skill| {
        let is_hidden = !shown.contains(&skill.description);
        shown.push_str(&if is_hidden { announcement(skill) } else { String::new() });
        is_hidden
    });
    hidden
}
