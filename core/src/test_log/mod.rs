//! `tool.admission.test-log`: folds the passing tests and the progress of a test or build log.

mod detect;
mod frames;
#[cfg(test)]
mod fuzz;
mod job;
mod line;
mod noise;
mod reports;
mod roles;
#[cfg(test)]
mod tests;
mod words;

use self::roles::{Log, Role};
use crate::decision::Decision;
use crate::history::Hidden;
use crate::output::{Gap, Kind, Treatment, Work, without_marker};
use crate::shortening::{END_LINES, FETCHED_BYTES, NewResult, Proposal, fold_meters, is_error};

/// Room for a compiler invocation, and not for a dumped payload.
pub(crate) const LINE_BYTES: usize = 1500;

/// The numbers of the lines that hold the failures, own stack frames and verdicts of any program's output.
pub(crate) fn needed(lines: &[&str]) -> Vec<usize> {
    Log::read(lines).needed()
}

/// Whether a line states a failure or a value that was compared. It is never clipped, as they may differ anywhere.
pub(crate) fn is_evidence(text: &str) -> bool {
    let line = line::Line::read(text);
    line.kind == line::Kind::Failure || reports::is_value(&line)
}

pub(crate) fn is_failure(text: &str) -> bool {
    line::Line::read(text).kind == line::Kind::Failure
}

/// What the rules make of a log. `None` for other output.
pub fn propose(result: &NewResult) -> Option<Proposal> {
    let intent = &result.intent;
    if !matches!(intent.kind, Kind::Run | Kind::Unknown) {
        return None;
    }
    let mut draft = result.draft();
    draft.strip_terminal_noise(result.may_hide(Hidden::Log));
    let texts: Vec<_> = draft.texts().into_iter().map(without_marker).collect();
    let log = Log::read(&texts);
    if !log.is_log(intent.work) {
        return None;
    }
    if result.may_hide(Hidden::Log) {
        let setup = log.job_setup();
        let is_all_log = intent.parts.iter().all(|part| *part == Kind::Run)
            && (setup.is_some() || log.has_failed() && (intent.work != Work::Other || intent.parts.len() <= 1));
        let mut roles = log.clone().without_noise(intent.work, !is_all_log);
        let size = |roles: &[Role], limit: usize| -> usize {
            texts
                .iter()
                .zip(roles)
                .filter(|(_, role)| **role == Role::Keep)
                .map(|(text, _)| text.len().min(limit) + 1)
                .sum()
        };
        // Noise in one part of a chain is no reason to cut another, so it is what remains that has to be long. A CI job's
        // log is the exception, since it is all one command's.
        let left = size(&roles, usize::MAX);
        let is_long =
            (if setup.is_some() { result.size() } else { left }) > result.settings.whole_bytes().min(FETCHED_BYTES);
        let mut limit = usize::MAX;
        if setup.is_some() || is_long && is_all_log && !log.may_list_failures() {
            let risk = if setup.is_none() && log.is_opaque() { Hidden::Output } else { Hidden::Log };
            let essentials = log.essentials();
            if is_long && is_all_log && result.cut_pays(risk, left.saturating_sub(size(&essentials, LINE_BYTES))) {
                (roles, limit) = (essentials, LINE_BYTES);
            } else if let Some(mut setup) = setup {
                // What comes before the job's first mark may be an earlier command's answer.
                if intent.parts.first().is_none_or(|first| *first == Kind::Run) {
                    setup.start = 0;
                }
                roles[setup.clone()].copy_from_slice(&essentials[setup]);
            }
        }
        intent.asked_for(&texts).for_each(|at| roles[at] = Role::Keep);
        let are_whole: Vec<_> = texts.iter().map(|text| text.len() > limit && is_evidence(text)).collect();
        for ((line, role), is_whole) in draft.lines.iter_mut().zip(roles).zip(are_whole) {
            line.limit = if is_whole { usize::MAX } else { limit };
            match role {
                Role::Keep => {}
                Role::Passing if noise::is_skipped(&line.text) => line.omit(Gap::Skipped),
                Role::Housekeeping => line.omit(Gap::Housekeeping),
                Role::Passing => line.omit(Gap::Passing),
                Role::Progress => line.omit(Gap::Progress),
                Role::Repeat => line.omit(Gap::Duplicates),
                Role::Frames => line.omit(Gap::Frames),
                Role::Other => line.omit(Gap::LogLines),
            }
        }
        fold_meters(&mut draft);
        draft.hides = Hidden::Log;
        if !is_all_log {
            result.cut_if_long(&mut draft, Hidden::Output);
        }
    }
    // A rerun's failures are named again in full. Only the context between them may point back at the earlier run.
    for line in draft.lines.iter_mut().filter(|line| line.treatment == Treatment::Keep && is_error(&line.text)) {
        line.treatment = Treatment::Protected;
    }
    result.refer_back(&mut draft, END_LINES);
    Some(Proposal::new(Decision::TestLog, draft))
}
