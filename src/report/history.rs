//! Makes one history of the logs, the ledger, and the totals that outlive both.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use trommel_core::billing::{By, Conversation, Grouping, Merger, Totals};
use trommel_io::store::{Period, Store};

use super::{Window, ledger};
use crate::{files, private};

#[derive(Default)]
pub struct History {
    pub store: Option<Store>,
    pub logged: Vec<Conversation>,
    /// The file of totals that is kept for good. Only for the whole history of this account.
    pub kept: Option<PathBuf>,
    /// The home folder of the account whose history it is, if the reader may know of it.
    pub home: Option<PathBuf>,
    /// What the sources could not give.
    pub notes: Vec<String>,
}

pub fn kept_file(data_dir: &Path) -> PathBuf {
    data_dir.join("totals.json")
}

impl History {
    /// Gives `take` every conversation of the days that the window touches. Then come the requests of which only totals
    /// are left: those that were refused or deleted, and those that have expired. It renews the kept totals.
    pub(super) fn each_conversation(
        &mut self,
        window: &Window,
        by: Grouping,
        mut take: impl FnMut(Conversation),
    ) -> anyhow::Result<()> {
        let (days, store) = (Period::whole_days(window.since, window.until), self.store.as_ref());
        let people =
            store.filter(|_| by.has(By::User)).map(|store| store.people(days)).transpose()?.unwrap_or_default();
        let mut given = Given::new(people, &mut take);
        let mut merger = Merger::new(std::mem::take(&mut self.logged));
        if let Some(store) = store {
            store.each_conversation(days, |rows| given.add(merger.merge(ledger::conversation(rows))))?;
        }
        given.add(merger.finish());
        for (person, left) in std::mem::take(&mut given.by_person) {
            let Some(store) = store else { break };
            let rest = store.seen_by(Some(&person)).totals(days)?.beyond(&left);
            given.add(rest.into_iter().map(|rest| Conversation { person: person.clone(), ..rest }));
        }
        let mut kept = self.kept.as_deref().and_then(|file| {
            let read =
                read(file).inspect_err(|error| self.notes.push(format!("Earlier totals are missing: {error:#}.")));
            Some((file, read.ok()?))
        });
        if let Some((_, (totals, _))) = &mut kept {
            given.add(totals.take_days(window.since, window.until).beyond(&given.totals));
        }
        if let Some(store) = store {
            given.add(store.totals(days)?.beyond(&given.totals));
        }
        let Some((file, (mut totals, text))) = kept else { return Ok(()) };
        totals.replace_days(given.totals.take_days(window.since, window.until));
        let new_text = serde_json::to_string(&totals)?;
        if new_text != text
            && let Err(error) = private::write(file, &new_text)
        {
            self.notes.push(format!("These totals will not outlive the logs: {error:#}."));
        }
        Ok(())
    }
}

/// The totals, and the text that they were read from.
fn read(file: &Path) -> anyhow::Result<(Totals, String)> {
    let text = Some(files::text(file)?).filter(|text| !text.trim().is_empty()).unwrap_or("[]".to_owned());
    let totals = serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .with_context(|| format!("{} is damaged", file.display()))?;
    Ok((totals, text))
}

/// Passes conversations on, and sums them.
struct Given<'a> {
    take: &'a mut dyn FnMut(Conversation),
    totals: Totals,
    by_person: BTreeMap<String, Totals>,
}

impl<'a> Given<'a> {
    fn new(people: Vec<String>, take: &'a mut dyn FnMut(Conversation)) -> Self {
        let named = people.into_iter().filter(|name| !name.is_empty());
        Self { take, totals: Totals::default(), by_person: named.map(|name| (name, Totals::default())).collect() }
    }

    fn add(&mut self, conversations: impl IntoIterator<Item = Conversation>) {
        for conversation in conversations {
            self.totals.add(&conversation);
            self.by_person.get_mut(&conversation.person).into_iter().for_each(|own| own.add(&conversation));
            (self.take)(conversation);
        }
    }
}
