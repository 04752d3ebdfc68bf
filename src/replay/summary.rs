//! Sets a replay's savings against the recorded bill.

use std::collections::HashMap;

use serde::Serialize;
use trommel_actors::planner::Policy;
use trommel_core::billing::{Aggregator, Conversation, Dollars, Group, Grouping};
use trommel_core::decision::Decision;
use trommel_core::saving::Saving;

use crate::logs;
use crate::status::DecisionRow;

/// What trommel would have done in the request of one record.
pub struct Played {
    pub id: u64,
    /// Whether a log has its usage.
    pub is_recorded: bool,
    pub saving: Saving,
    pub cuts: Vec<Decision>,
    pub has_batch: bool,
    /// The recalls that are expected, and what those of cuts and those of forgotten results cost.
    pub recalls: f64,
    pub recall_costs: [Dollars; 2],
}

#[derive(Default, Serialize)]
pub struct Summary {
    pub conversations: u64,
    pub totals: Row,
    pub decisions: Vec<DecisionRow>,
    pub models: Vec<Row>,
    pub recorded: Group,
    /// The input bill of the files that record no usage.
    pub unrecorded_dollars: Dollars,
    pub expected_recalls: Recalls,
    /// The recorded requests that only repeat a call whose output would have been cut.
    pub repeated_calls: Recalls,
    pub saved_without_forgetting: Dollars,
    pub guessed_models: Vec<String>,
}

#[derive(Default, Serialize)]
pub struct Row {
    pub model: String,
    pub requests: u64,
    /// Net of expected recalls, and what would have been left of the bill.
    pub saved: Dollars,
    pub cost: Dollars,
    #[serde(skip_serializing_if = "Option::is_none")]
    batches: Option<u64>,
}

/// An expected count is no whole number.
#[derive(Default, Serialize)]
pub struct Recalls {
    pub count: f64,
    pub dollars: Dollars,
}

impl From<Group> for Row {
    fn from(Group { name, requests, dollars, saved, .. }: Group) -> Self {
        Self { model: name, requests, saved, cost: dollars - saved, batches: None }
    }
}

impl Summary {
    pub(super) fn of(
        mut conversations: Vec<Conversation>,
        played: impl Iterator<Item = Played>,
        policy: &Policy,
    ) -> Self {
        logs::settle(&mut conversations, &policy.models);
        let mut played = HashMap::<_, _>::from_iter(played.map(|played| (played.id, played)));
        let mut summary = Self { decisions: DecisionRow::all(&policy.modes, |_| None), ..Self::default() };
        let (mut aggregator, mut batches) =
            (Aggregator::new([None; 2], Grouping::default(), &policy.models, &|_, _| String::new()), 0);
        for conversation in &mut conversations {
            for record in &mut conversation.records {
                let own = played.remove(&record.id);
                match &own {
                    Some(own) if !own.is_recorded => summary.unrecorded_dollars += record.spend.total(),
                    _ => summary.recorded.add(record),
                }
                batches += u64::from(own.as_ref().is_some_and(|own| own.has_batch));
                record.saved = own.map(|own| summary.add(&own)).unwrap_or_default();
            }
            aggregator.add(conversation);
        }
        if let Some(recall) = summary.decisions.iter_mut().find(|row| row.decision == Decision::Recall) {
            recall.sums.applied += (summary.expected_recalls.count + summary.repeated_calls.count).ceil() as i64;
            recall.sums.saved -= summary.expected_recalls.dollars;
        }
        let (report, _) = aggregator.finish();
        let mut models = Vec::from_iter(report.groups.into_iter().map(Row::from));
        models.sort_by(|a, b| a.model.cmp(&b.model));
        let totals = Row { model: "all".to_owned(), batches: Some(batches), ..report.whole.into() };
        Self { conversations: report.conversations, totals, models, guessed_models: report.guessed_models, ..summary }
    }

    /// Returns the net saving.
    fn add(
        &mut self,
        Played { saving, cuts, recalls, recall_costs: [of_cuts, of_forgetting], .. }: &Played,
    ) -> Dollars {
        for DecisionRow { decision, sums, .. } in &mut self.decisions {
            let share = saving.shares.get(decision).copied().unwrap_or_default();
            (sums.tokens, sums.saved) = (sums.tokens + share.tokens, sums.saved + share.saved);
            sums.would_save += saving.would_save.get(decision).copied().unwrap_or_default();
            sums.applied += cuts.iter().filter(|own| *own == decision).count() as i64;
        }
        if let Some(trip) = saving.shares.get(&Decision::Recall).filter(|share| share.saved < Dollars::ZERO) {
            self.repeated_calls.count += 1.0;
            self.repeated_calls.dollars -= trip.saved;
        }
        self.expected_recalls.count += recalls;
        self.expected_recalls.dollars += *of_cuts + *of_forgetting;
        let forgetting = saving.shares.get(&Decision::Forgetting).copied().unwrap_or_default();
        self.saved_without_forgetting += saving.total() - forgetting.saved - *of_cuts;
        saving.total() - *of_cuts - *of_forgetting
    }
}
