//! `tool.admission.test-log`: folds the passing tests and the progress of a test or build log.

mod detect;
#[cfg(test)]
mod fuzz;
mod line;
mod noise;
mod roles;
#[cfg(test)]
mod tests;
mod words;

use self::roles::Role;
use crate::decision::Decision;
use crate::history::Hidden;
use crate::output::{Gap, Kind, Treatment, without_marker};
use crate::shortening::{END_LINES, FETCHED_BYTES, NewResult, Proposal, fold_meters, is_error};

/// Room for a long assertion message or compiler invocation, and not for a dumped payload.
const LINE_BYTES: usize = 1500;

/// What the rules make of a log. `None` for other output.
pub fn propose(result: &NewResult) -> Option<Proposal> {
    let (mut draft, intent) = (result.draft(), &result.intent);
    draft.strip_terminal_noise(result.may_hide(Hidden::Log));
    let texts: Vec<_> = draft.texts().into_iter().map(without_marker).collect();
    if !matches!(intent.kind, Kind::Run | Kind::Unknown) || !detect::is_log(intent.only_builds, &texts) {
        return None;
    }
    if result.may_hide(Hidden::Log) {
        let log = roles::Log::read(&texts);
        let mut roles = log.clone().without_noise(intent.only_builds, intent.sought.as_deref().unwrap_or_default());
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
        let (left, setup) = (size(&roles, usize::MAX), log.job_setup());
        let is_long =
            (if setup.is_some() { result.size() } else { left }) > result.settings.whole_bytes().min(FETCHED_BYTES);
        let is_all_log = intent.parts.iter().all(|part| *part == Kind::Run)
            && (intent.only_builds || setup.is_some() || intent.parts.len() <= 1);
        let mut limit = usize::MAX;
        if is_long && is_all_log || setup.is_some() {
            let essentials = log.essentials(result.settings.keep_bytes);
            if is_long && is_all_log && result.cut_pays(Hidden::Log, left.saturating_sub(size(&essentials, LINE_BYTES)))
            {
                (roles, limit) = (essentials, LINE_BYTES);
            } else if let Some(mut setup) = setup {
                // What comes before the job's first mark may be an earlier command's answer.
                if intent.parts.first().is_none_or(|first| *first == Kind::Run) {
                    setup.start = 0;
                }
                roles[setup.clone()].copy_from_slice(&essentials[setup]);
            }
        }
        for (line, role) in draft.lines.iter_mut().zip(roles) {
            line.limit = limit;
            match role {
                Role::Keep => {}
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
