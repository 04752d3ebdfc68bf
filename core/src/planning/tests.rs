//! Planning with the rules alone, and a list for a journal.

use futures_util::FutureExt;
use proptest::prelude::*;

use super::*;
use crate::history::{Call, Key, Text, ToolResult};
use crate::models::Models;
use crate::output::RecallRoute;
use crate::profile::Profile;
use crate::questions::Ratings;

struct RulesAlone;

impl Deciders for RulesAlone {
    async fn fold_log(&self, result: Arc<NewResult>, _: bool) -> Option<Log> {
        crate::test_log::propose(&result).map(|proposal| Log(proposal.finish(&result, &Ratings::default())))
    }

    async fn sweep(&self, _: OldResults, _: usize) -> Option<Vec<Forgotten>> {
        None
    }

    async fn cache_uses(&self, _: CacheKey) -> Vec<(Key, CacheUse)> {
        Vec::new()
    }

    async fn shorten(&self, result: Arc<NewResult>) -> Option<Rewrite> {
        shortening::propose(&result).finish(&result, &Ratings::default())
    }

    async fn forget(&self, results: OldResults) -> Vec<(usize, Rewrite)> {
        results.stubs(&results.choose())
    }

    async fn hide_skills(&self, _: NewCatalog) -> Option<Rewrite> {
        None
    }

    async fn announce_skills(&self, _: Vec<Skill>, _: String) -> Option<Rewrite> {
        None
    }

    async fn original(&self, _: RecallId, _: bool) -> Result<Option<String>, Unreadable> {
        Err(Unreadable)
    }
}

/// A turn of a history, by a number that no other turn has.
#[derive(Clone, Copy, Debug)]
enum Turn {
    Read(usize),
    Tests(usize),
}

fn history(turns: &[Turn]) -> History {
    let mut history = History { tools: vec!["bash".to_owned()], turns: turns.len(), ..History::default() };
    for (index, turn) in turns.iter().enumerate() {
        let lines = |count, line: &dyn Fn(usize) -> String| (0..count).map(line).collect::<String>();
        let (id, command, output) = match *turn {
            Turn::Read(id) => (id, "cat", lines(120, &|n| format!("let weight_{id}_{n} = weigh(&crate_{n});\n"))),
            Turn::Tests(id) => {
                (id, "pytest", lines(40, &|n| format!("a.py::test_{id}_{n} PASSED\n")) + "=== 40 passed in 1.0s ===")
            }
        };
        let call = Call {
            tool: Some(Text::of("bash")),
            input: Text::of(&format!(r#"{{"command":"{command} dock_{id}.py"}}"#)),
        };
        history.results.push(ToolResult {
            call_id: Text::of(&id.to_string()),
            call: Some(call),
            parts: [Text::of(&output)].into(),
            offset: history.text_bytes,
            turn: index + 1,
            ..ToolResult::default()
        });
        (history.text_bytes, history.new_bytes) = (history.text_bytes + output.len(), output.len());
    }
    history
}

struct Proxy {
    journal: Vec<Arc<Step>>,
    models: Models,
    tools: Arc<Tools>,
    model: &'static str,
    mode: Mode,
    has_deciders: bool,
}

impl Proxy {
    fn on(model: &'static str) -> Self {
        static TOOLS: std::sync::LazyLock<Arc<Tools>> =
            std::sync::LazyLock::new(|| Arc::new(toml::from_str(include_str!("../../../config/tools.toml")).unwrap()));
        let models: Models = toml::from_str(include_str!("../../../config/models.toml")).unwrap();
        let models = models.with_list(include_str!("../../../config/prices.tsv"));
        Self { journal: Vec::new(), models, tools: TOOLS.clone(), model, mode: Mode::Active, has_deciders: true }
    }

    fn steps(&self, is_wanted: impl Fn(Key, Key) -> bool) -> Vec<Step> {
        let part = |step: &Arc<Step>| {
            let forms = step.forms.iter().filter(|(subject, _)| is_wanted(step.position, *subject)).cloned().collect();
            Step::new(step.position, forms, step.batches.clone(), step.decided_at)
        };
        self.journal.iter().map(part).filter(|step| !step.forms.is_empty()).collect()
    }

    /// The plan, and the decision that each result's form comes from.
    fn send(&mut self, turns: &[Turn]) -> (Plan, Vec<Option<Decision>>) {
        let history = Arc::new(history(turns));
        let inputs = Inputs {
            history: &history,
            model: self.models.find("", self.model),
            modes: Modes(Decision::WITH_MODES.into_iter().map(|decision| (decision, self.mode)).collect()),
            admission: &Arc::new(shortening::Settings { exempt_tools: vec![], keep_bytes: 9000, always_cut: false }),
            forgetting: &forgetting::Settings {
                objective: forgetting::Objective::Context,
                keep_turns: 2,
                binding_models: true,
            },
            tools: &self.tools,
            markers: RecallMarkers { route: RecallRoute::Shell, secret: [0; 32] },
            held_back: Vec::new(),
            long_cache: false,
            is_uncached: false,
            recall_counts: BTreeMap::new(),
            last_request: None,
            head: None,
            starts_task: false,
            now: Timestamp(self.journal.len() as i64),
        };
        let profiles: Vec<_> = Profile::of_all(&history.results, &self.tools).into_iter().map(Arc::new).collect();
        let mut timeline = Timeline::new(&history, &profiles, &[], None);
        for position in &mut timeline.positions {
            position.step = self.journal.iter().find(|step| step.position == position.key).cloned();
        }
        let subjects = Recovery::subjects(&timeline);
        let mut recovery = Recovery::new(self.steps(|_, subject| subjects.contains(&subject)));
        let batches = recovery.batch_positions(&timeline);
        recovery.add_batches(self.steps(|position, _| batches.contains(&position)));

        let plan = plan(&inputs, &mut timeline, &recovery, self.has_deciders.then_some(&RulesAlone));
        let plan = plan.now_or_never().unwrap();
        self.journal.extend(plan.steps.iter().cloned());
        (plan, timeline.results.iter().map(|result| result.form.as_ref().map(|form| form.decision)).collect())
    }
}

const BINDS: &str = "claude-sonnet-5-6";
const FORGETS: &str = "gpt-5.5";

#[test]
fn only_a_new_result_is_decided_and_a_retry_decides_nothing() {
    let (mut proxy, turns) = (Proxy::on(BINDS), [Turn::Tests(0), Turn::Tests(1)]);
    let (first, forms) = proxy.send(&turns);
    assert_eq!(forms, [None, Some(Decision::TestLog)]);
    assert_eq!((first.steps.len(), first.applied.len(), first.edits.len()), (2, 1, 1));
    proxy.mode = Mode::Off;
    let (retry, _) = proxy.send(&turns);
    assert_eq!((retry.steps.len(), retry.applied.len()), (0, 0));
    assert_eq!(retry.edits[0].replacement, first.edits[0].replacement);
}

#[test]
fn a_saving_is_counted_as_new_once_and_as_carried_after_that() {
    let mut proxy = Proxy::on(BINDS);
    let first = proxy.send(&[Turn::Tests(0)]).0.removed[&Decision::TestLog];
    let second = proxy.send(&[Turn::Tests(0), Turn::Read(1)]).0.removed[&Decision::TestLog];
    assert!(first.before == 0 && first.now > 0);
    assert_eq!((second.before, second.now), (first.now, first.now));
}

#[test]
fn what_was_only_observed_or_had_no_deciders_stays_whole() {
    for (mode, has_deciders, observed) in [(Mode::Observe, true, 1), (Mode::Active, false, 0)] {
        let mut proxy = Proxy { mode, has_deciders, ..Proxy::on(BINDS) };
        let (plan, _) = proxy.send(&[Turn::Tests(0)]);
        assert_eq!((plan.edits.len(), plan.observed.len()), (0, observed));
        (proxy.mode, proxy.has_deciders) = (Mode::Active, true);
        assert_eq!(proxy.send(&[Turn::Tests(0)]).1, [None]);
    }
}

#[test]
fn only_a_model_that_does_not_bind_its_history_forgets() {
    let turns: Vec<_> = (0..10).map(Turn::Read).collect();
    assert_eq!([BINDS, FORGETS].map(|model| Proxy::on(model).send(&turns).0.batch.is_some()), [false, true]);
}

#[test]
fn a_pruned_fork_does_not_get_the_trunks_stubs() {
    let (mut proxy, trunk) = (Proxy::on(FORGETS), (0..12).map(Turn::Read).collect::<Vec<_>>());
    let forms = (1..=trunk.len()).map(|length| proxy.send(&trunk[..length]).1).last().unwrap();
    assert_eq!(forms[1], Some(Decision::Forgetting));
    proxy.mode = Mode::Off;
    assert_eq!(proxy.send(&[&trunk[1..], &[Turn::Read(20)]].concat()).1[..11], forms[1..]);
    assert_eq!(proxy.send(&[trunk[1], trunk[2], Turn::Read(21)]).1, [None; 3]);
}

#[derive(Clone, Debug)]
enum Event {
    Read,
    Tests,
    Fork(prop::sample::Index),
    Prune(prop::sample::Index),
}

proptest! {
    #![proptest_config(crate::seeded(12))]

    /// Each branch keeps, for each of its turns, the forms that were sent when that turn was the last.
    #[test]
    fn on_every_branch_a_form_changes_only_in_that_requests_own_batch(
        events in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![
            12 => Just(Event::Read),
            1 => Just(Event::Tests),
            1 => any::<prop::sample::Index>().prop_map(Event::Fork),
            2 => any::<prop::sample::Index>().prop_map(Event::Prune),
        ]), 40),
    ) {
        let mut proxy = Proxy::on(FORGETS);
        let mut branches: Vec<Vec<(Turn, Vec<Option<Decision>>)>> = vec![Vec::new()];
        for (id, (choice, event)) in events.into_iter().enumerate() {
            let branch = choice.get_mut(&mut branches);
            let turn = match event {
                Event::Fork(at) => {
                    let fork = branch[..at.index(branch.len() + 1)].to_vec();
                    branches.push(fork);
                    continue;
                }
                // The last turn stays, since a batch in it is undone by dropping it.
                Event::Prune(at) if branch.len() > 1 => {
                    let at = at.index(branch.len() - 1);
                    branch.remove(at);
                    branch[at..].iter_mut().for_each(|(_, forms)| _ = forms.remove(at));
                    continue;
                }
                Event::Tests => Turn::Tests(id),
                _ => Turn::Read(id),
            };
            let turns: Vec<_> = branch.iter().map(|(turn, _)| *turn).chain([turn]).collect();
            let (plan, forms) = proxy.send(&turns);
            let before = branch.last().map_or(&[][..], |(_, forms)| forms);
            let changed = before.iter().zip(&forms).filter(|(old, new)| old != new).count();
            let stubs = plan.applied.iter().filter(|rewrite| rewrite.form.decision == Decision::Forgetting).count();
            prop_assert_eq!(changed, stubs, "{:?} became {:?}", before, forms);
            branch.push((turn, forms));
        }
        prop_assert!(proxy.journal.iter().any(|step| step.forms.len() > 1), "nothing was forgotten");
    }
}
