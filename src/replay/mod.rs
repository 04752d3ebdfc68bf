//! `trommel replay`: runs the real pipeline over recorded conversations, offline and on a store of its own.

mod summary;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, Receiver, SyncSender};

use anyhow::{Context, ensure};
use bytes::Bytes;
use indicatif::ProgressBar;
use parking_lot::Mutex;
use trommel_actors::judge::Judge;
use trommel_actors::ledger::{Facts, Proxied};
use trommel_actors::planner::{Planner, Purpose, Request, Shared};
use trommel_core::billing::{Conversation, Counts, Dollars, Rates, Record, Tokens, Usage, recall_trip};
use trommel_core::conversation::CacheOutcome;
use trommel_core::history::Hidden;
use trommel_core::planning::Effect;
use trommel_core::shortening::{ANSWER_RECALL_CHANCE, FETCHED_BYTES, LOG_RECALL_CHANCE};
use trommel_core::time::Timestamp;
use trommel_io::net::Client;

use self::summary::Played;
pub use self::summary::{Row, Summary};
use crate::agents;
use crate::logs::{self, Damage, Logged, Transcript};
use crate::service::Service;

/// About the share of forgotten results that a later action quoted, in recorded runs.
const FORGOTTEN_RECALL_CHANCE: f64 = 0.05;

/// With `model`, every request is taken to be for that one. It ends early once `is_stopped` is set.
pub fn run(
    service: &Service,
    files: &[PathBuf],
    model: Option<&str>,
    is_stopped: &AtomicBool,
    bar: &ProgressBar,
) -> anyhow::Result<Summary> {
    // One file can hold any number of conversations, so those are what the cores share.
    let (sender, receiver) = mpsc::sync_channel(logs::cores());
    let play = |receiver: Arc<Mutex<Receiver<(usize, Logged, u64)>>>| {
        let system = actix::System::new();
        let shared = Shared { ledger: service.shared.ledger.muted(), ..service.shared.clone() };
        let start = async {
            Planner::start(shared, &Judge::start(service.shared.judge_state.clone(), Client::new(&service.network)))
        };
        let player = Player { service, planner: system.block_on(start), model, is_stopped, bar };
        let taken = std::iter::from_fn(|| receiver.lock().recv().ok());
        Vec::from_iter(taken.map(|(number, logged, bytes)| (number, system.block_on(player.play(logged, bytes)))))
    };
    let (mut played, damage) = std::thread::scope(|scope| {
        let receivers = std::iter::repeat_n(Arc::new(Mutex::new(receiver)), logs::cores());
        let players = Vec::from_iter(receivers.map(|receiver| scope.spawn(|| play(receiver))));
        let damage = read(files, sender, is_stopped);
        (Vec::from_iter(players.into_iter().flat_map(|own| own.join().expect("a replay does not panic"))), damage)
    });
    bar.finish_and_clear();
    ensure!(!is_stopped.load(Relaxed), "interrupted");
    Damage::warning(&damage, [None; 2]).iter().for_each(|warning| eprintln!("trommel: {warning}"));
    played.sort_by_key(|(number, _)| *number);
    let played = played.into_iter().map(|(_, own)| own).collect::<anyhow::Result<Vec<_>>>()?;
    let (conversations, played): (Vec<_>, Vec<_>) = played.into_iter().unzip();
    let summary = Summary::of(conversations, played.into_iter().flatten(), &service.settings().policy);
    let advice = "replay reads agents' logs, and Chat Completions messages";
    ensure!(!summary.models.is_empty(), "no conversation was found; {advice}");
    Ok(summary)
}

/// Sends each conversation with its number and its share of its file's bytes.
fn read(files: &[PathBuf], sender: SyncSender<(usize, Logged, u64)>, is_stopped: &AtomicBool) -> Vec<Damage> {
    let (formats, mut files, mut numbers) = (agents::log_formats(), files.to_vec(), 0..);
    // The largest go first, so that no core is left alone with one at the end.
    files.sort_by_cached_key(|file| Reverse(logs::size(file)));
    let send = |file: &PathBuf| {
        let (all, damage) = logs::read(file, &formats, true, &ProgressBar::hidden());
        let bytes = logs::size(file) / all.len().max(1) as u64;
        all.into_iter().zip(&mut numbers).for_each(|(logged, number)| _ = sender.send((number, logged, bytes)));
        damage
    };
    files.iter().take_while(|_| !is_stopped.load(Relaxed)).map(send).collect()
}

struct Player<'a> {
    service: &'a Service,
    planner: Planner,
    model: Option<&'a str>,
    is_stopped: &'a AtomicBool,
    bar: &'a ProgressBar,
}

impl Player<'_> {
    /// Makes the request that came before each of the model's turns. Returns the records, each with its saving.
    async fn play(
        &self,
        Logged { mut conversation, transcripts, tells_usage: is_recorded }: Logged,
        bytes: u64,
    ) -> anyhow::Result<(Conversation, Vec<Played>)> {
        let policy = self.service.settings().policy.clone();
        let step = bytes / transcripts.iter().map(|it| it.messages.len() as u64).sum::<u64>().max(1);
        let (name, mut played, mut is_long) = (crate::private::secret(), Vec::new(), false);
        if let Some(model) = self.model.map(Arc::<str>::from) {
            conversation.records.iter_mut().for_each(|record| record.model = model.clone());
        }
        for Transcript { format, frame, messages } in transcripts {
            let members =
                ["system", "tools"].into_iter().filter_map(|name| Some(format!("\"{name}\":{},", frame.get(name)?)));
            let list = format.history_key;
            let (mut body, mut fetched) = (format!("{{{}\"{list}\":[", String::from_iter(members)), [Tokens::ZERO; 2]);
            for message in messages {
                // A turn without usage was not billed.
                if let Some(model) = message.model.filter(|_| message.record.is_some() || !is_recorded) {
                    ensure!(!self.is_stopped.load(Relaxed), "interrupted");
                    let text = Bytes::from(format!("{}]}}", body.trim_end_matches(',')));
                    let mut history =
                        format.parse(None, &text, &policy.tools).context("a recording does not parse")?.history;
                    history.model = self.model.unwrap_or(&model).to_owned();
                    let recorded = message.record.map(|index| conversation.records[index].usage.clone());
                    is_long = recorded.as_ref().and_then(Usage::is_kept_long).unwrap_or(is_long);
                    let now = if message.at.0 > 0 { message.at } else { Timestamp::now() };
                    let request = Request {
                        conversation: name.clone(),
                        long_cache: is_long,
                        ..Request::new(history, Purpose::Generate, &policy, now)
                    };
                    let (planned, pending) = self.planner.plan(&request).await?;
                    if let Some(pending) = pending {
                        pending.confirm().await;
                    }
                    let (mut own, unedited) = price(planned.effect, recorded.as_ref(), &mut fetched);
                    let index = message.record.unwrap_or(conversation.records.len());
                    if !is_recorded {
                        let (id, model) =
                            (logs::hash(&format!("{name} {index}")), request.history.model.as_str().into());
                        conversation.records.push(Record { id, at: now, model, usage: unedited, ..Record::default() });
                    }
                    (own.id, own.is_recorded) = (conversation.records[index].id, is_recorded);
                    played.push(own);
                }
                body += &format!("{},", message.json);
                self.bar.inc(step);
            }
        }
        Ok((conversation, played))
    }
}

/// What a request would have saved, and its likely usage without trommel. `fetched` are the tokens that the conversation
/// is expected to have recalled so far: of cuts, and of forgotten results.
fn price(effect: Effect, recorded: Option<&Usage>, fetched: &mut [Tokens; 2]) -> (Played, Usage) {
    let (sent, tier) = (Tokens::of_bytes(effect.sent_bytes()), recorded.map(|usage| usage.tier).unwrap_or_default());
    let size = recorded.map_or(Tokens::of_bytes(effect.size), |usage| usage.counts.input());
    let rates = effect.model.rates(effect.at, tier, size);
    let prompt = size.less(Tokens::of_bytes(effect.size) - sent);
    let (recalls, recall_costs) = expected_recalls(&effect, &rates, prompt, fetched);
    let (new, cached) =
        (Tokens::of_bytes(effect.new_size), Tokens::of_bytes(effect.size.saturating_sub(effect.new_size)));
    let unedited = Usage { counts: Counts { written: new, cached, ..Counts::default() }, ..Usage::default() };
    // The recorded counts include tools and system text that no log has, so they cannot size what was cut. They do say
    // when the cache was cold, which makes a cut worth more. Without usage, it is taken to be warm.
    let cold = recorded.filter(|usage| effect.batch.is_none() && usage.cached() == Some(Tokens::ZERO)).map(|usage| {
        let written = if usage.counts.written > Tokens::ZERO { sent } else { Tokens::ZERO };
        let counts = Counts { written, new: sent - written, ..Counts::default() };
        Usage { counts, tells_reads: true, tier, ..Usage::default() }
    });
    let cache = CacheOutcome { is_long: effect.long_cache, ..CacheOutcome::default() };
    let (cuts, has_batch) = (effect.cuts.iter().map(|cut| cut.decision).collect(), effect.batch.is_some());
    let proxied =
        Proxied { at: effect.at, effect: Some(effect), status: 200, usage: cold, cache, facts: Facts::default() };
    (
        Played { id: 0, is_recorded: false, saving: proxied.account().1, cuts, has_batch, recalls, recall_costs },
        unedited,
    )
}

/// A recorded agent cannot recall, so each cut is charged with its chance of one more request of `prompt` tokens. Every
/// later request carries what that fetched.
fn expected_recalls(effect: &Effect, rates: &Rates, prompt: Tokens, fetched: &mut [Tokens; 2]) -> (f64, [Dollars; 2]) {
    let (mut count, mut costs) = (0.0, fetched.map(|tokens| tokens * rates.cached));
    for cut in &effect.cuts {
        let chance = match cut.hides {
            None | Some(Hidden::Repeats) => 0.0,
            Some(Hidden::Log) => LOG_RECALL_CHANCE,
            Some(Hidden::Search | Hidden::Listing | Hidden::Output) => ANSWER_RECALL_CHANCE,
            Some(Hidden::Forgotten | Hidden::Swept) => FORGOTTEN_RECALL_CHANCE,
        };
        let (kind, tokens) =
            (usize::from(cut.hides == Some(Hidden::Forgotten)), Tokens::of_bytes(cut.bytes.min(FETCHED_BYTES)));
        costs[kind] +=
            (recall_trip(prompt * rates.cached, rates.output) + tokens * rates.write(effect.long_cache)) * chance;
        fetched[kind] += tokens * chance;
        count += chance;
    }
    (count, costs)
}
