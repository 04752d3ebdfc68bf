//! Writes the ledger's rows, together with what they add to the totals.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};

use trommel_core::calibration::Calibration;
use trommel_core::history::Hidden;
use trommel_core::pricing::RecallCount;
use trommel_core::quota::Reading;
use trommel_core::time::Timestamp;

use super::columns::{self, Earliest, Latest};
use super::prefix::PrefixAdditions;
use super::rows::{JUDGE, JudgmentRow, RequestRow, RewriteRow, SavingRow};
use super::sums::{ConversationSums, DecisionSums, JudgmentSums, Sums};
use super::totals::{Additions, Dimension, accumulate};
use super::{Result, Sql, Store, params};

/// Rows that are stored together or not at all.
#[derive(Default)]
pub struct Booking {
    pub requests: Vec<RequestRow>,
    pub savings: Vec<SavingRow>,
    pub rewrites: Vec<RewriteRow>,
    pub judgments: Vec<JudgmentRow>,
    /// With the model that took the cuts.
    pub recall_counts: Vec<(Timestamp, String, Hidden, RecallCount)>,
    /// By model.
    pub calibrations: BTreeMap<String, Calibration>,
    pub prefix: PrefixAdditions,
    /// With the person whose quota it is.
    pub quota: Vec<(String, Reading)>,
    /// The requests that were not understood, each with its kind. Only their totals are kept.
    pub unread: Vec<(Timestamp, &'static str)>,
}

/// A writer picks its name at random, and stores its bookings in the order of their numbers.
#[derive(Clone, Copy, Debug)]
pub struct BookingId {
    pub writer: i64,
    pub number: i64,
}

/// Whose each conversation of a booking is. The name is empty if it is nobody's.
type People<'a> = HashMap<&'a str, String>;

impl Store {
    /// Stores a booking once, however often it is asked to. An error does not prove that the commit failed.
    pub fn book(&self, id: BookingId, booking: &Booking, now: Timestamp) -> Result<()> {
        let claim = "INSERT INTO ledger_batches (writer, number, at) VALUES ($1, $2, $3)
            ON CONFLICT (writer) DO UPDATE SET number = excluded.number, at = excluded.at
            WHERE ledger_batches.number < excluded.number";
        let book = |sql: &mut dyn Sql| {
            if sql.execute(claim, params![id.writer, id.number, now])? == 0 {
                return Ok(false);
            }
            columns::insert(sql, "requests", &booking.requests)?;
            columns::insert(sql, "savings", &booking.savings)?;
            columns::insert(sql, "rewrites", &booking.rewrites)?;
            columns::insert(sql, "judgments", &booking.judgments)?;
            let people = booking.people(sql)?;
            // Replicas share the rows of totals, so these are locked last.
            booking.add_conversations(sql)?;
            booking.add_recall_counts(sql)?;
            booking.keep_calibrations(sql, now)?;
            booking.keep_quota(sql)?;
            booking.prefix.write(sql)?;
            booking.request_totals(&people).write(sql)?;
            booking.decision_totals(&people).write(sql)?;
            booking.judgment_totals(&people).write(sql)?;
            Ok(true)
        };
        self.write(book).map(drop)
    }
}

impl Booking {
    pub fn rows(&self) -> usize {
        self.requests.len()
            + self.savings.len()
            + self.rewrites.len()
            + self.judgments.len()
            + self.recall_counts.len()
            + self.unread.len()
    }

    /// A request's row names its person, but a rewrite or a judgment is often booked before its request has ended.
    fn people(&self, sql: &mut dyn Sql) -> Result<People<'_>> {
        let mut people: People<'_> =
            self.requests.iter().map(|row| (&*row.conversation, row.user_name.clone())).collect();
        let savings = self.savings.iter().map(|row| &row.conversation);
        let rewrites = self.rewrites.iter().map(|row| &row.conversation);
        for id in savings.chain(rewrites).chain(self.judgments.iter().map(|row| &row.conversation)) {
            if let Entry::Vacant(unknown) = people.entry(id) {
                let rows = sql.query("SELECT user_name FROM conversations WHERE id = $1", params![id])?;
                unknown.insert(rows.first().map(|row| row.text(0).to_owned()).unwrap_or_default());
            }
        }
        // A refused request has a person and no conversation.
        people.insert("", String::new());
        Ok(people)
    }

    fn request_totals<'a>(&'a self, people: &'a People<'_>) -> Additions<'a, Sums> {
        let mut totals = Additions::default();
        for row in &self.requests {
            let sums = Sums::from(row);
            Dimension::names(row)
                .for_each(|(dimension, name)| totals.add(dimension, name, &row.user_name, row.at, &sums));
        }
        for &(at, kind) in &self.unread {
            totals.add(Dimension::UNREAD, kind, "", at, &Sums { requests: 1, ..Sums::default() });
        }
        for fee in self.savings.iter().filter(|row| row.model == JUDGE) {
            let sums = Sums { saved: Some(fee.saved), ..Sums::default() };
            totals.add(Dimension::MODEL, JUDGE, &people[&*fee.conversation], fee.at, &sums);
        }
        totals
    }

    fn decision_totals<'a>(&'a self, people: &'a People<'_>) -> Additions<'a, DecisionSums> {
        let mut totals = Additions::default();
        for &SavingRow { at, ref conversation, ref decision, tokens, saved, would_save, .. } in &self.savings {
            let sums = DecisionSums { tokens, saved, would_save, ..DecisionSums::default() };
            totals.add(Dimension::DECISION, decision, &people[conversation.as_str()], at, &sums);
        }
        for RewriteRow { summary: row, conversation, .. } in &self.rewrites {
            let (applied, observed) = (row.applied, 1 - row.applied);
            let observed_tokens = (row.tokens_before - row.tokens_after) * observed as f64;
            let sums = DecisionSums { applied, observed, observed_tokens, ..DecisionSums::default() };
            totals.add(Dimension::DECISION, &row.decision, &people[conversation.as_str()], row.at, &sums);
        }
        totals
    }

    fn judgment_totals<'a>(&'a self, people: &'a People<'_>) -> Additions<'a, JudgmentSums> {
        let mut totals = Additions::default();
        for row in &self.judgments {
            let sums =
                JudgmentSums { count: 1, cost: row.cost, milliseconds: row.milliseconds, last_at: Latest(row.at) };
            totals.add(Dimension::JUDGMENT, &row.outcome, &people[&*row.conversation], row.at, &sums);
        }
        totals
    }

    fn add_conversations(&self, sql: &mut dyn Sql) -> Result<()> {
        let part =
            |at, sums| ConversationSums { first_at: Earliest(at), last_at: Latest(at), sums, ..Default::default() };
        let mut totals = BTreeMap::new();
        for row in &self.requests {
            let sums = Sums { saved: Some(row.saved), ..row.into() };
            let (session, model) = (row.session.clone(), row.model.clone());
            accumulate(&mut totals, &*row.conversation, &ConversationSums { session, model, ..part(row.at, sums) });
        }
        for row in self.judgments.iter().filter(|row| row.cost.0 > 0.0) {
            accumulate(
                &mut totals,
                &row.conversation,
                &part(row.at, Sums { saved: Some(-row.cost), ..Sums::default() }),
            );
        }
        totals.remove("");
        let rows = totals.into_iter().map(|(id, total)| (vec![id.into()], total));
        columns::add(sql, "conversation_totals", &["conversation"], rows)
    }
}
