//! Keeps an attempt's decisions: in the store before the request leaves, and then in memory.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Purpose;
use super::attempt::{Attempt, Planner};
use super::step::{Forms, Sent, Step};
use super::timeline::Timeline;
use trommel_core::decision::Decision;
use trommel_core::history::Key;
use trommel_io::store::{self, Commit, Entry, Outcome};

/// Retention counts in days, so telling the store of a use more often than this would only cost writes.
const TOUCH_INTERVAL: Duration = Duration::from_secs(3600);

impl Planner<'_> {
    pub async fn commit(&self, timeline: &Timeline<'_>, attempt: &Attempt) -> store::Result<Outcome> {
        let now = self.request.now;
        let entries = |point: Key, forms: &Forms| {
            let form = |sent: &Option<Arc<Sent>>| sent.as_ref().map(|sent| sent.form.clone());
            forms
                .iter()
                .map(|(subject, sent)| Entry { point, subject: *subject, form: form(sent), decided_at: now })
                .collect::<Vec<_>>()
        };
        let steps = timeline.points.iter().filter_map(|point| Some((point.key, point.step.as_ref()?)));
        let hiding = attempt.applied.iter().filter(|rewrite| rewrite.form.decision != Decision::Recall);
        let commit = Commit {
            entries: attempt.steps.iter().flat_map(|(point, forms)| entries(*point, forms)).collect(),
            late_entries: steps
                .filter(|(_, step)| !step.is_stored.load(Relaxed))
                .flat_map(|(point, step)| entries(point, &step.forms))
                .collect(),
            originals: hiding
                .filter_map(|rewrite| Some((rewrite.form.recall.clone()?, rewrite.original.clone())))
                .collect(),
        };
        if commit.entries.is_empty() && commit.late_entries.is_empty() {
            return Ok(Outcome::Stored);
        }
        self.crew.shared.store.ask(move |store| store.commit(&commit, now)).await
    }

    pub fn remember(&self, timeline: &Timeline<'_>, attempt: &Attempt, is_stored: bool) {
        if self.request.purpose == Purpose::Inspect {
            return;
        }
        let now = self.request.now;
        for (point, forms) in &attempt.steps {
            let step =
                Step { forms: forms.clone(), decided_at: now, is_stored: is_stored.into(), touched_at: now.0.into() };
            self.crew.shared.memory.keep_step(*point, Arc::new(step));
        }
        let (mut points, mut originals) = (Vec::new(), Vec::new());
        for (point, step) in
            timeline.points.iter().filter(|_| is_stored).filter_map(|point| Some((point.key, point.step.as_ref()?)))
        {
            step.is_stored.store(true, Relaxed);
            if step.touched_at.load(Relaxed) < now.minus(TOUCH_INTERVAL).0 {
                step.touched_at.store(now.0, Relaxed);
                points.push(point);
                originals.extend(step.forms.iter().filter_map(|(_, sent)| sent.as_ref()?.form.recall.clone()));
            }
        }
        if !points.is_empty() {
            let store = self.crew.shared.store.clone();
            actix::spawn(async move { store.ask(move |store| store.touch(&points, &originals, now)).await });
        }
    }
}
