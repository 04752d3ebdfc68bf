//! `trommel tune`: makes the changes of a report's plan, and takes them back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::{Deserialize, Serialize};
use trommel_core::billing::{self, Plan};

use crate::agents::{self, Agent};
use crate::edit::change::{self, Change};
use crate::edit::undo::{Setting, Undo};
use crate::edit::{Syntax, lookup};
use crate::settings::{Loaded, Saved};
use crate::{files, private};

/// What has been changed, the oldest first.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    files: Vec<(PathBuf, Undo)>,
    /// Each of trommel's own settings, with the value that was saved before.
    modes: Vec<(String, Option<String>)>,
}

impl Record {
    fn path(loaded: &Loaded) -> PathBuf {
        loaded.data_dir.join("tuned.json")
    }

    fn read(loaded: &Loaded) -> anyhow::Result<Self> {
        let path = Self::path(loaded);
        let record = path.exists().then(|| anyhow::Ok(serde_json::from_value(files::json(&path)?)?)).transpose();
        Ok(record.with_context(|| format!("{} is damaged", path.display()))?.unwrap_or_default())
    }
}

/// What a plan has yet to change.
#[derive(Default)]
pub struct Changes {
    pub files: BTreeMap<PathBuf, Vec<Setting>>,
    pub modes: Vec<String>,
    /// Those that have to go through trommel for the plan to work.
    pub to_attach: Vec<&'static Agent>,
}

fn syntax(file: &Path) -> Syntax {
    Syntax::of(&file.to_string_lossy())
}

impl Changes {
    pub fn of(plan: &Plan, home: &Path) -> anyhow::Result<Self> {
        let mut changes = Self::default();
        for step in &plan.steps {
            let agent = agents::ALL.iter().find(|agent| Some(agent.name) == step.agent);
            match (&step.change, agent) {
                (billing::Change::Activate(decision), _) => changes.modes.push(format!("modes.{}", decision.setting())),
                (billing::Change::Attach, _) => {
                    changes.to_attach.extend(agent.filter(|it| !(it.folder)(home).join(agents::RECORD).exists()))
                }
                (change, Some(agent @ Agent { tuning: Some(tuning), .. })) => {
                    let file = (agent.folder)(home).join(tuning.file);
                    let now =
                        syntax(&file).parse(Some(&files::text(&file)?)).with_context(|| file.display().to_string())?;
                    for setting in
                        (tuning.settings)(change, &now).into_iter().filter(|(key, new)| lookup(&now, key) != Some(new))
                    {
                        changes.files.entry(file.clone()).or_default().push(setting);
                    }
                }
                _ => {}
            }
        }
        Ok(changes)
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_empty() && self.modes.is_empty()
    }

    /// Either all are made, or none.
    pub fn apply(self, loaded: &Loaded) -> anyhow::Result<()> {
        let (mut record, mut edits, saved) =
            (Record::read(loaded)?, Vec::new(), Saved::read(&loaded.data_dir)?.settings);
        for (file, settings) in self.files {
            edits.push(Change::plan(&file, |text| {
                let (undo, text) = Undo::put(syntax(&file), text, text, settings)?;
                record.files.push((file.clone(), undo));
                Ok(Some(text))
            })?);
        }
        let before = |key: &String| (key.clone(), saved.get(key).and_then(|value| value.as_str()).map(str::to_owned));
        record.modes.retain(|(key, _)| !self.modes.contains(key));
        record.modes.extend(self.modes.iter().map(before));
        private::create_folder(&loaded.data_dir)?;
        // The record goes first, so that no crash leaves an edit that cannot be undone.
        edits.insert(0, Change::plan(&Record::path(loaded), |_| Ok(Some(serde_json::to_string(&record)?)))?);
        change::apply(&edits)?;
        let modes = Vec::from_iter(self.modes.into_iter().map(|key| (key, Some("active".to_owned()))));
        if !modes.is_empty()
            && let Err(error) = loaded.save(modes)
        {
            change::apply(&Vec::from_iter(edits.into_iter().rev().map(Change::reversed)))?;
            return Err(error.context("nothing was changed"));
        }
        Ok(())
    }
}

/// Takes back all that `tune` has changed, and names it. What the user has changed since stays.
pub fn undo(loaded: &Loaded) -> anyhow::Result<Vec<String>> {
    let (Record { files, mut modes }, saved) = (Record::read(loaded)?, Saved::read(&loaded.data_dir)?.settings);
    let (mut edits, mut by_file) = (Vec::new(), BTreeMap::<&Path, Vec<&Undo>>::new());
    files.iter().rev().for_each(|(file, undo)| by_file.entry(file).or_default().push(undo));
    for (file, undos) in &by_file {
        let undone = |text: Option<&str>| {
            undos.iter().try_fold(text.map(str::to_owned), |text, undo| undo.apply(syntax(file), text.as_deref()))
        };
        edits.push(Change::plan(file, undone)?);
    }
    modes.retain(|(key, _)| saved.get(key).and_then(|value| value.as_str()) == Some("active"));
    let names =
        by_file.keys().map(|file| file.display().to_string()).chain(modes.iter().map(|(key, _)| key.clone())).collect();
    if !modes.is_empty() {
        loaded.save(modes)?;
    }
    edits.push(Change::plan(&Record::path(loaded), |_| Ok(None))?);
    change::apply(&edits).map(|()| names)
}
