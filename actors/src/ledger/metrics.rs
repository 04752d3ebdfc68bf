//! Prometheus metrics. Labels take their values from a fixed list, the price list or `models.toml`, never from a request.

use std::fmt::Display;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use dashmap::DashMap;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use super::Judgment;
use super::runs::RunsByConversation;
use trommel_core::billing::Dollars;
use trommel_core::decision::{Decision, Mode};
use trommel_core::history::Hidden;
use trommel_core::pricing::RecallCount;
use trommel_core::saving::Saving;
use trommel_io::store;

/// A fault that lasts hits every request, and is logged this often.
const LOG_INTERVAL: Duration = Duration::from_secs(10);

type Labels = Vec<(&'static str, String)>;
type Counters = Family<Labels, Counter>;
type Amounts = Family<Labels, Counter<f64, AtomicU64>>;

pub struct Metrics {
    pub runs: RunsByConversation,
    registry: Registry,
    requests: Counters,
    added_latency: Histogram,
    rewrites: Counters,
    rewrite_bytes: Counters,
    rewrite_tokens: Counters,
    prompt_tokens: Counters,
    provider_tokens: Counters,
    billed: Amounts,
    spend: Amounts,
    misses: Counters,
    miss_tokens: Counters,
    miss_dollars: Amounts,
    net_saved: Family<Labels, Gauge<f64, AtomicU64>>,
    would_save: Family<Labels, Gauge<f64, AtomicU64>>,
    repairs: Counters,
    withdrawals: Counters,
    held_back: Family<Labels, Gauge>,
    pings: Counters,
    budget_stops: Counter,
    recalls: Counter,
    cuts: Counters,
    cuts_recalled: Counters,
    judgments: Counters,
    judge_latency: Histogram,
    judge_tokens: Counter,
    judge_cost: Counter<f64, AtomicU64>,
    research_calls: Counters,
    research_latency: Histogram,
    research_tokens: Counters,
    research_diagnostics: Counters,
    faults: Counters,
    store_rows: Family<Labels, Gauge>,
    archive_bytes: Gauge,
    logged: DashMap<&'static str, Instant>,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let mut registry = Registry::with_prefix("trommel");
        macro_rules! metric {
            ($name:literal, $help:literal) => {
                metric!($name, $help, Default::default())
            };
            ($name:literal, $help:literal, $metric:expr) => {
                add(&mut registry, $name, $help, $metric)
            };
        }
        Self {
            requests: metric!("requests", "Proxied requests, by API format and class of status"),
            added_latency: metric!(
                "added_latency_seconds",
                "Time from a request's last byte until it is passed on",
                Histogram::new(exponential_buckets(0.000_125, 2.0, 16))
            ),
            rewrites: metric!("rewrites", "Texts rewritten, by decision and mode"),
            rewrite_bytes: metric!("rewrite_bytes", "Size of rewritten texts, before and after"),
            rewrite_tokens: metric!("rewrite_tokens", "Tokens of rewritten texts, before and after"),
            prompt_tokens: metric!("prompt_tokens", "Estimated tokens of whole prompts, before and after"),
            provider_tokens: metric!("provider_tokens", "Tokens that providers reported, by kind"),
            billed: metric!("billed_dollars", "Estimated cost of the requests as they were sent"),
            spend: metric!("spend_dollars", "The same cost, by where it went"),
            misses: metric!("cache_misses", "Requests that missed the provider's cache, by cause"),
            miss_tokens: metric!("cache_miss_tokens", "Tokens that such requests had to write again"),
            miss_dollars: metric!("cache_miss_dollars", "What that cost more than reading them"),
            net_saved: metric!("net_saved_dollars", "Estimated net saving since the process started, which can fall"),
            would_save: metric!("would_save_dollars", "The same for the decisions that only observe"),
            repairs: metric!("cache_repairs", "Requests that needed a cache breakpoint, or their tools' first order"),
            withdrawals: metric!("withdrawals", "Times that a provider refused a decision's edits, and got none"),
            held_back: metric!("held_back_until_seconds", "The time until which such edits are held back somewhere"),
            pings: metric!("pings", "Pings that were due to keep a cache warm, by what came of them"),
            budget_stops: metric!("budget_stops", "Requests that were refused because a budget is spent"),
            recalls: metric!("recalls", "Times that a model asked for hidden text"),
            cuts: metric!("cuts", "Results sent with text hidden, by model and kind"),
            cuts_recalled: metric!("cuts_recalled", "Recalls of such text, by model and kind"),
            judgments: metric!("judgments", "Inquiries to the judge, by who asked and how they ended"),
            judge_latency: metric!(
                "judge_latency_seconds",
                "Time that an inquiry took",
                Histogram::new(exponential_buckets(0.001, 2.0, 14))
            ),
            judge_tokens: metric!("judge_tokens", "Input tokens that the judge reported"),
            judge_cost: metric!("judge_dollars", "The judge's fees"),
            research_calls: metric!("research_calls", "Research calls, by mode and how they ended"),
            research_latency: metric!(
                "research_latency_seconds",
                "Time that a research call took",
                Histogram::new(exponential_buckets(0.05, 2.0, 12))
            ),
            research_tokens: metric!("research_tokens", "Tokens of fetched pages and of the evidence kept"),
            research_diagnostics: metric!("research_diagnostics", "What research calls went on without, by code"),
            faults: metric!("faults", "Internal faults, refusals and upstream failures, by kind"),
            store_rows: metric!("store_rows", "Rows in the journal and the archive"),
            archive_bytes: metric!("archive_bytes", "Compressed size of the archived originals"),
            logged: DashMap::new(),
            runs: RunsByConversation::default(),
            registry,
        }
    }
}

fn labels<const N: usize>(pairs: [(&'static str, &str); N]) -> Labels {
    pairs.into_iter().map(|(name, value)| (name, value.replace(['"', '\\', '\n'], "_"))).collect()
}

impl Metrics {
    /// Prometheus's text format. It differs from OpenMetrics in that a counter is declared under its full name.
    pub fn render(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode_registry(&mut text, &self.registry).ok();
        let counters: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter")).collect();
        let declare = |line: &str| match line.strip_prefix("# ").and_then(|comment| comment.split(' ').nth(1)) {
            Some(name) if counters.contains(&name) => line.replacen(name, &format!("{name}_total"), 1),
            _ => line.to_owned(),
        };
        text.split_inclusive('\n').map(declare).collect()
    }

    pub fn request(&self, format: &'static str, status: u16) {
        self.requests.get_or_create(&labels([("format", format), ("status", &format!("{}xx", status / 100))])).inc();
    }

    pub(super) fn observed(&self, decision: &str, Dollars(would_save): Dollars) {
        self.would_save.get_or_create(&labels([("decision", decision)])).inc_by(would_save);
    }

    pub(crate) fn withdrawn(&self, held: &store::HeldBack) {
        self.withdrawals.get_or_create(&labels([("decision", held.decision.id())])).inc();
        self.held_back(held);
    }

    pub(crate) fn held_back(&self, held: &store::HeldBack) {
        let until = self.held_back.get_or_create(&labels([("decision", held.decision.id())]));
        until.set(until.get().max(held.until.0 / 1000));
    }

    pub fn ping(&self, outcome: &'static str) {
        self.pings.get_or_create(&labels([("outcome", outcome)])).inc();
    }

    pub fn budget_stop(&self) {
        self.budget_stops.inc();
    }

    pub fn added_latency(&self, latency: Duration) {
        self.added_latency.observe(latency.as_secs_f64());
    }

    pub(crate) fn research(&self, mode: &'static str, outcome: &'static str, latency: Duration, tokens: [usize; 2]) {
        self.research_calls.get_or_create(&labels([("mode", mode), ("outcome", outcome)])).inc();
        self.research_latency.observe(latency.as_secs_f64());
        for (stage, tokens) in ["before", "after"].into_iter().zip(tokens) {
            self.research_tokens.get_or_create(&labels([("mode", mode), ("stage", stage)])).inc_by(tokens as u64);
        }
    }

    pub(crate) fn research_diagnostic(&self, code: &'static str) {
        self.research_diagnostics.get_or_create(&labels([("code", code)])).inc();
    }

    /// Counts and logs something that went wrong.
    pub fn fault(&self, kind: &'static str, cause: &dyn Display) {
        self.faults.get_or_create(&labels([("kind", kind)])).inc();
        if self.is_time_to_log(kind) {
            tracing::warn!(fault = kind, "{cause}");
        }
    }

    fn is_time_to_log(&self, kind: &'static str) -> bool {
        let is_due = self.logged.get(kind).is_none_or(|logged| logged.elapsed() > LOG_INTERVAL);
        if is_due {
            self.logged.insert(kind, Instant::now());
        }
        is_due
    }

    pub(super) fn rewrite(&self, decision: Decision, is_applied: bool, bytes: [usize; 2], tokens: [usize; 2]) {
        let (decision, mode) = (("decision", decision.id()), ("mode", if is_applied { "active" } else { "observe" }));
        self.rewrites.get_or_create(&labels([decision, mode])).inc();
        for (index, stage) in ["before", "after"].into_iter().enumerate() {
            let labels = labels([decision, mode, ("stage", stage)]);
            self.rewrite_bytes.get_or_create(&labels).inc_by(bytes[index] as u64);
            self.rewrite_tokens.get_or_create(&labels).inc_by(tokens[index] as u64);
        }
    }

    pub(super) fn cuts(&self, model: &str, hidden: Hidden, count: RecallCount) {
        let labels = labels([("model", model), ("kind", hidden.name())]);
        self.cuts.get_or_create(&labels).inc_by(count.cuts);
        self.cuts_recalled.get_or_create(&labels).inc_by(count.recalls);
    }

    pub(super) fn account(&self, row: &store::RequestRow, saving: &Saving) {
        let model = ("model", row.priced_as.as_str());
        for (stage, tokens) in [("before", row.tokens_before), ("after", row.tokens_after)] {
            self.prompt_tokens.get_or_create(&labels([model, ("stage", stage)])).inc_by(tokens.0.max(0) as u64);
        }
        let counts =
            [row.cached_tokens, row.written_tokens, row.new_tokens, row.output_tokens].map(Option::unwrap_or_default);
        for (kind, tokens) in
            ["cached", "written", "new", "output"].into_iter().zip(counts).filter(|_| row.new_tokens.is_some())
        {
            self.provider_tokens.get_or_create(&labels([model, ("kind", kind)])).inc_by(tokens.0 as u64);
        }
        self.billed.get_or_create(&labels([model])).inc_by(row.cost.0);
        let spend = row.split.spend(row.cost);
        for (part, dollars) in ["prefix", "history", "new_input", "misses", "output"].into_iter().zip(spend.parts()) {
            self.spend.get_or_create(&labels([("part", part)])).inc_by(dollars.0.max(0.0));
        }
        if let Some(tokens) = row.miss_tokens {
            let cause = labels([("cause", &row.miss_cause)]);
            self.misses.get_or_create(&cause).inc();
            self.miss_tokens.get_or_create(&cause).inc_by(tokens.0 as u64);
            self.miss_dollars.get_or_create(&cause).inc_by(spend.misses.0.max(0.0));
        }
        for (decision, share) in &saving.shares {
            self.net_saved.get_or_create(&labels([("decision", decision.id())])).inc_by(share.saved.0);
        }
        saving.would_save.iter().for_each(|(decision, dollars)| self.observed(decision.id(), *dollars));
        self.recalls.inc_by(row.recalls as u64);
        self.runs.count(&row.conversation, |totals| {
            totals.tokens_removed += saving.tokens();
            (totals.cost, totals.saved) = (totals.cost + row.cost, totals.saved + row.saved);
        });
    }

    pub(super) fn repair(&self, made: impl Iterator<Item = (&'static str, Mode)>) {
        for (kind, mode) in made {
            self.repairs.get_or_create(&labels([("kind", kind), ("mode", &mode.to_string())])).inc();
        }
    }

    pub(super) fn judgment(&self, judgment: &Judgment, decision: Option<Decision>) {
        self.judgments.get_or_create(&labels([("asker", judgment.asker), ("outcome", judgment.outcome)])).inc();
        self.judge_latency.observe(judgment.latency.as_secs_f64());
        self.judge_tokens.inc_by(judgment.tokens);
        self.judge_cost.inc_by(judgment.cost);
        if let Some(decision) = decision {
            self.runs.count(&judgment.conversation, |totals| totals.saved -= Dollars(judgment.cost));
            self.net_saved.get_or_create(&labels([("decision", decision.id())])).dec_by(judgment.cost);
        }
        if !["answered", "resting"].contains(&judgment.outcome) && self.is_time_to_log(judgment.outcome) {
            tracing::warn!(outcome = judgment.outcome, asker = judgment.asker, "the judge gave no full answer");
        }
    }

    pub(super) fn store(&self, size: &store::Size) {
        self.store_rows.get_or_create(&labels([("table", "journal")])).set(size.journal_entries);
        self.store_rows.get_or_create(&labels([("table", "archive")])).set(size.originals);
        self.archive_bytes.set(size.archive_bytes);
    }
}
