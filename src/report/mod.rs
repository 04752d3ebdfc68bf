//! Makes a report from the ledger or from logs, and puts it into words. `docs/report.md` describes it.

mod account;
mod advice;
mod csv;
mod history;
pub mod ledger;
pub mod limits;
mod plan;
mod projects;
pub mod quota;
mod remedies;
mod screen;
mod window;
pub mod words;

use trommel_actors::planner::Policy;
use trommel_core::billing::{Aggregator, By, Conversation, Dollars, Grouping, Plan, PrefixPart, Report, Source};
use trommel_core::decision::{Decision, Mode};
use trommel_io::store::Store;

pub use self::account::AccountLogs;
pub use self::csv::csv;
pub use self::history::{History, kept_file};
pub use self::projects::Projects;
use self::remedies::Tried;
pub use self::screen::{heading, screen, steps, table};
pub use self::window::Window;
use self::words::{between, count, percent};

/// A smaller share, of the bill or of its requests, is not worth a sentence.
const NOTABLE_SHARE: f64 = 0.02;

/// The ledger is asked for the titles of this many conversations.
const TITLED: usize = 200;

/// What a report is about.
pub struct Scope {
    pub window: Window,
    pub by: Grouping,
    /// A project's folder, or the last part of it.
    pub project: Option<String>,
    /// A conversation's id, or its start.
    pub conversation: Option<String>,
}

impl Scope {
    pub fn of(window: Window) -> Self {
        Self { window, by: Grouping::default(), project: None, conversation: None }
    }

    fn has(&self, Conversation { project, id, .. }: &Conversation) -> bool {
        let is_named = |name: &str| {
            name == project || project.rsplit(['/', '\\']).next().is_some_and(|last| last.eq_ignore_ascii_case(name))
        };
        self.project.as_deref().is_none_or(is_named)
            && self.conversation.as_ref().is_none_or(|start| id.starts_with(start))
    }
}

/// It blocks on the store.
pub fn report(mut history: History, policy: &Policy, scope: &Scope) -> anyhow::Result<Report> {
    let Scope { window, by, .. } = scope;
    let period = |at, by| window.period(at, by);
    let mut aggregator = Aggregator::new([window.since, window.until], *by, &policy.models, &period);
    aggregator.trials = remedies::trials().into_iter().chain(plan::trials(policy)).collect();
    aggregator.has_pinged = policy.modes.of(Decision::KeepWarm) == Mode::Active;
    let data_dir = history.kept.as_deref().and_then(std::path::Path::parent);
    let quota = quota::gather(history.store.as_ref(), data_dir, &history.logged, [window.since, window.until])?;
    let mut projects = Projects::new(history.home.is_some());
    history.each_conversation(window, *by, |mut conversation| {
        conversation.project = projects.of(&conversation.project);
        if scope.has(&conversation) {
            aggregator.add(&conversation);
        }
    })?;
    let ((mut report, trials), store) = (aggregator.finish(), history.store.as_ref());
    report.quota = quota;
    let filter =
        scope.project.as_ref().map(|it| ("project", it)).or(scope.conversation.as_ref().map(|it| ("conversation", it)));
    if let Some((kind, name)) = filter.filter(|_| report.whole.all_requests() == 0) {
        history.notes.push(format!("No {kind} matches {name:?}. `trommel report --by {kind}` lists them."));
    }
    if store.is_some() && report.conversations == 0 {
        report.source = Source::Ledger;
    }
    store.map(|store| add_titles(&mut report, store)).transpose()?;
    // The ledger's own sums are of all projects and conversations.
    let observed =
        store.filter(|_| filter.is_none()).map(|store| ledger::complete(&mut report, store, window)).transpose()?;
    let tried = Tried(&trials);
    let logins = plan::logins(&report, observed.as_ref(), history.home.as_deref());
    remedies::advise(&mut report, tried, observed.as_ref(), policy, &logins);
    report.plan = plan::best(&report, tried, observed.as_ref(), policy, &logins);
    if store.is_none() && report.whole.requests > 0 {
        let tools = if report.prefix.iter().all(PrefixPart::is_estimate) { "what each tool costs, or " } else { "" };
        report.notes.push(format!(
            "These logs do not show {tools}the cause of every miss. To see more, start your agent with `trommel run`. \
             `trommel replay` estimates what shortening tool output would have saved."
        ));
    }
    if report.early_outputs as f64 > report.whole.requests as f64 * NOTABLE_SHARE {
        report.notes.push(format!(
            "Claude Code logged the output of {} before the reply had ended, so the real output cost more than is shown.",
            count(report.early_outputs, "request")
        ));
    }
    report.notes.extend((!report.guessed_models.is_empty()).then(|| words::guessed_prices(&report.guessed_models)));
    report.notes.append(&mut history.notes);
    report.sentence = sum_up(&report, window);
    Ok(report)
}

fn add_titles(report: &mut Report, store: &Store) -> anyhow::Result<()> {
    let is_first = report.by.0 == By::Conversation;
    for group in report.groups.iter_mut().take(TITLED) {
        let id = if is_first { Some(&group.name) } else { group.second_name.as_ref() };
        if let Some((about, id)) = group.conversation.as_mut().filter(|about| about.title.is_empty()).zip(id) {
            about.title =
                store.conversation(&store.ledger_id(id)?)?.and_then(|own| own.first_words).unwrap_or_default();
        }
    }
    Ok(())
}

fn sum_up(report: &Report, window: &Window) -> String {
    let period = match report.ends.filter(|_| window.since.is_none() && window.until.is_none()) {
        Some((first, last)) => between(Some(window.day(first)), Some(window.day(last))),
        None => window.in_words(),
    };
    let whole = &report.whole;
    if whole.all_requests() == 0 {
        let source = if report.source == Source::Logs { "The logs record" } else { "trommel has recorded" };
        return format!("{source} no requests{period}.");
    }
    // Of deleted and expired conversations only the totals are left.
    let within = (report.conversations > 0).then(|| format!(" in {}", count(report.conversations, "conversation")));
    let requests = count(whole.requests, "request") + &within.unwrap_or_default();
    let about = if report.guessed_models.is_empty() { "" } else { "about " };
    let mut sentence = format!("{requests} cost {about}{}{period}", whole.dollars);
    if whole.spend.misses > Dollars::ZERO {
        sentence += &format!(", {} of it for cache misses", percent(whole.spend.misses, whole.dollars));
    }
    if whole.saved != Dollars::ZERO {
        let (verb, amount) = if whole.saved > Dollars::ZERO { ("saved", whole.saved) } else { ("added", -whole.saved) };
        sentence += &format!("; trommel {verb} {amount} ({})", percent(amount, whole.dollars + whole.saved));
    }
    let Plan { dollars, share, by_trommel, .. } = report.plan;
    if share >= NOTABLE_SHARE {
        sentence += &format!(". `trommel tune` would have saved {dollars} ({})", percent(dollars, whole.dollars));
        sentence.extend((by_trommel > Dollars::ZERO).then(|| format!(", {by_trommel} of that by trommel's own work")));
    } else if let Some(best) = report.remedies.first().filter(|best| best.share >= NOTABLE_SHARE) {
        sentence += &format!("; the best remedy would have saved {}", best.dollars);
    }
    sentence + "."
}
