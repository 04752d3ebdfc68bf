//! Finds the parts of a CI job's log in which the CI system prepares and clears up, and none of the project's checks run.

use super::line::{Kind, Line};

/// GitHub's own actions that fetch and store things.
const CHORES: [&str; 5] = ["checkout@", "setup-", "cache", "upload-", "download-"];

/// For each line, whether it is in such a part. One that stopped the job is not.
pub(super) fn housekeeping(lines: &[Line]) -> Vec<bool> {
    let mut marks = vec![false; lines.len()];

    // GitHub Actions opens each step with what it runs.
    let opens =
        |at: &usize| ["##[group]Run ", "Post job cleanup"].iter().any(|start| lines[*at].body.starts_with(start));
    let steps: Vec<_> = (0..lines.len()).filter(opens).chain([lines.len()]).collect();
    let greets = |line: &Line| ["Requested labels", "Current runner"].iter().any(|start| line.body.starts_with(start));
    let runner = lines[..steps[0]].iter().position(greets).filter(|_| steps.len() > 1).map(|start| start..steps[0]);
    let chores = steps.windows(2).filter_map(|step| {
        let title = lines[step[0]].body;
        let action = title.strip_prefix("##[group]Run actions/").unwrap_or_default();
        // Another job, or the output of another command, may follow the last step.
        let end = (step[0]..step[1]).find(|&at| lines[at].body.starts_with("Cleaning up orphan")).unwrap_or(step[1]);
        (title.starts_with("Post") || CHORES.iter().any(|chore| action.starts_with(chore))).then_some(step[0]..end)
    });
    for part in chores.chain(runner) {
        let stops = |line: &Line| line.kind == Kind::Failure && (line.exits || line.body.starts_with("##[error]"));
        let goes_on = !lines[part.clone()].iter().any(stops);
        marks[part].fill(goes_on);
    }

    // Travis reports the exit status of the commands that decide the job, and of no others.
    let is_travis = |line: &Line| line.body.starts_with("travis_") || line.body == "Worker information";
    if let Some(start) = lines.iter().position(is_travis) {
        let reported = lines.iter().find_map(|line| line.body.strip_prefix("The command \""));
        let command = reported.map_or("", |rest| rest.rsplit_once("\" ").map_or(rest, |(command, _)| command));
        let echo_of = |command: &str| {
            (start..lines.len())
                .find(|&at| lines[at].body.strip_prefix("$ ").is_some_and(|echo| echo.starts_with(command)))
        };
        marks[start..echo_of(command).or_else(|| echo_of("")).unwrap_or(start)].fill(true);
    }
    marks
}
