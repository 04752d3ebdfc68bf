use super::*;
use crate::conversation::{Harnesses, Shape};
use crate::history::{History, Passage, Speaker, Text, Texts, ToolResult};

const SUMMARY: &str = "This session is being continued from a previous conversation. The build was mended.";
const SESSION: (&str, &str) = ("x-session-id", "one");

#[derive(Default)]
struct World {
    directory: InMemory,
    requests: usize,
    user: Option<String>,
    control_percent: u32,
}

impl World {
    /// `result` is the first turn's call id and output.
    fn ask(&mut self, headers: &[(&str, &str)], task: &str, result: Option<(&str, &str)>) -> Identity {
        let result = result.map(|(id, output)| ToolResult {
            call_id: Text::of(id),
            parts: Texts::from([Text::of(output)]),
            turn: 1,
            ..ToolResult::default()
        });
        let history = History {
            passages: vec![Passage { speaker: Speaker::Person, text: Text::of(task), turn: 0 }],
            turns: result.iter().len(),
            results: result.into_iter().collect(),
            ..History::default()
        };
        let header = |name: &str| headers.iter().find(|(known, _)| *known == name).map(|(_, value)| *value);
        self.requests += 1;
        let newcomer = Newcomer {
            clues: Clues::read(header, self.user.clone(), &history, &Shape::default(), &Harnesses::built_in()),
            random: Key::default().nth(self.requests),
            experiment: Experiment { control_percent: self.control_percent },
            ..Newcomer::default()
        };
        newcomer.resolve(&mut self.directory).unwrap()
    }
}

#[test]
fn a_second_request_claims_the_newest_first_one() {
    let mut world = World::default();
    let [failed, retried] = [(); 2].map(|()| world.ask(&[], "Mend it.", None).id);
    assert_ne!(failed, retried);
    for _ in 0..2 {
        assert_eq!(world.ask(&[], "Mend it.", Some(("call_1", "a"))).id, retried);
    }
}

#[test]
fn a_random_call_id_outlasts_a_pruned_result_and_a_counted_one_proves_nothing() {
    let mut world = World::default();
    for (call, is_one) in [("toolu_01A09q90qw90lq917835lq9", true), ("functions.run_shell_command:0", false)] {
        let [one, other] = ["a", "[pruned]"].map(|output| world.ask(&[], "Mend it.", Some((call, output))).id);
        assert_eq!(one == other, is_one, "{call}");
    }
}

#[test]
fn a_format_1_id_goes_to_one_resumed_run_and_joins_no_experiment() {
    let mut world = World { control_percent: 100, ..World::default() };
    let old = id_of(Key::of(["", "Mend it."]));
    world.directory.link(&format!("open:{old}"), &old).unwrap();
    let new = world.ask(&[], "Mend it.", None);
    assert_eq!(world.ask(&[], "Mend it.", Some(("call_1", "new"))), new);
    let resumed = world.ask(&[], "Mend it.", Some(("call_1", "old")));
    assert_eq!((&resumed.id, resumed.group, new.group), (&old, None, Some(Group::Control)));
    assert_ne!(world.ask(&[], "Mend it.", Some(("call_1", "another"))).id, old);
}

#[test]
fn a_session_keeps_its_format_1_id_unless_it_has_a_user() {
    let mut world = World::default();
    let plain = world.ask(&[SESSION], "Mend it.", None);
    assert_eq!(plain.id, id_of(Key::of(["one", "Mend it."])));
    world.user = Some("ada".into());
    let own = world.ask(&[SESSION], "Mend it.", None);
    assert!(own.id != plain.id && own.family != plain.family && own.role == Role::Main);
}

#[test]
fn a_side_call_that_repeats_the_prompt_does_not_set_the_role() {
    let mut world = World::default();
    let side = world.ask(&[SESSION, ("x-claude-code-request-class", "auxiliary")], "Mend it.", None);
    let main = world.ask(&[SESSION], "Mend it.", None);
    assert_eq!((side.role, main.role, side.family), (Role::Side, Role::Main, main.family));
}

#[test]
fn a_family_keeps_its_group_down_to_a_subagents_subagent() {
    let mut world = World { control_percent: 100, ..World::default() };
    let main = world.ask(&[SESSION], "Mend it.", None);
    world.control_percent = 0;
    for headers in [
        &[SESSION][..],
        &[SESSION, ("x-claude-code-agent-id", "a")],
        &[("x-session-id", "two"), ("x-parent-session-id", "one")],
        &[("x-session-id", "three"), ("x-parent-session-id", "two")],
    ] {
        let found = world.ask(headers, "Search.", None);
        assert_eq!((found.role, &found.family, found.group), (Role::Subagent, &main.family, Some(Group::Control)));
    }
}

#[test]
fn each_agent_of_a_session_goes_on_in_its_own_summary() {
    let mut world = World::default();
    let agents = [&[SESSION][..], &[SESSION, ("x-claude-code-agent-id", "a")]];
    let before = agents.map(|headers| world.ask(headers, "Mend it.", None).id);
    assert_ne!(before[0], before[1]);
    assert_eq!(agents.map(|headers| world.ask(headers, SUMMARY, None).id), before);
}

#[test]
fn the_control_group_is_about_the_chosen_share() {
    let is_control = |n: &usize| Experiment { control_percent: 20 }.group_of(&n.to_string()) == Some(Group::Control);
    assert!((1850..2150).contains(&(0..10_000).filter(is_control).count()));
}
