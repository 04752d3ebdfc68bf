//! Tells logs from other output. A miss costs some savings, while a false alarm cuts text that the agent asked to read.

use super::line::{Kind, Line, is_diagnostic};
use crate::output::pipelines;

/// Programs, subcommands and script names that test, build, lint or install.
const RUNNERS: &str = "test tests build install check typecheck lint ci pytest unittest runtests tox nox jest vitest mocha \
    rspec rake phpunit ctest cmake make ninja meson bazel gcc g++ clang clang++ rustc clippy nextest javac mvn mvnw \
    gradle gradlew sbt ant msbuild xcodebuild tsc eslint mypy flake8 pylint rubocop vet prove latexmk configure";
const READERS: &str = "cat sed head tail nl less awk bat jq";
const SEARCHERS: &str = "grep egrep rg ag find fd diff tree";

#[derive(Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
enum Intent {
    Unknown,
    Run,
    /// Part of the output is text that must stay exact.
    Read,
}

/// Whether a shell command's output is a test, build or install log. When `command` is empty or unknown, the lines
/// decide. Source code, diffs, search hits, listings, tables, JSON and prose are not logs.
pub fn is_log(command: &str, lines: &[&str]) -> bool {
    let intent = intent(command);
    if intent == Intent::Read {
        return false;
    }
    // The end holds the verdict. An odd stride avoids falling in step with output that alternates.
    let (start, end) = lines.split_at(lines.len().saturating_sub(40));
    let sample = start.iter().step_by((start.len() / 80) | 1).chain(end);
    let (mut total, mut routine, mut reports, mut totals, mut foreign) = (0, 0, 0, 0, 0);
    let mut has_verdict = false;
    for text in sample {
        let line = Line::read(text);
        has_verdict |= line.exits && line.kind == Kind::Failure;
        total += usize::from(line.kind != Kind::Blank);
        match line.kind {
            Kind::Blank => {}
            _ if text.starts_with("diff --git") && intent == Intent::Unknown => return false,
            _ if is_foreign(&line, text) => foreign += 1,
            Kind::Pass | Kind::Progress | Kind::Step => routine += 1,
            Kind::Failure if is_diagnostic(line.body) && !line.body.contains("error") && intent != Intent::Run => {}
            Kind::Failure | Kind::Warning | Kind::Frame => reports += 1,
            Kind::Summary => totals += 1,
            _ => {}
        }
    }
    // A long output that ends in an exit status of failure is a log, however odd its middle.
    let is_job = foreign * 8 < total && routine > 0 && lines.len() > 100 && has_verdict;
    let evidence = routine + reports + totals;
    match intent {
        Intent::Run => evidence > 0 && evidence * 20 >= total && evidence * 4 >= foreign,
        _ if is_job => true,
        _ => evidence >= 5 && evidence >= foreign * 3 && (routine * 6 >= total || evidence * 4 >= total),
    }
}

/// Whether a line reads like code, JSON, a table or Markdown.
fn is_foreign(line: &Line, text: &str) -> bool {
    const OPENERS: [&str; 12] =
        ["def ", "import ", "return ", "if ", "let ", "const ", "//", "\"", "{", "```", "## ", "- "];
    line.body.ends_with(['{', '}', ';', ',', '\\'])
        || text.starts_with('|')
        || OPENERS.iter().any(|opener| line.body.starts_with(opener))
}

/// Only a pipeline's first command says what the output is: the rest filter it.
fn intent(command: &str) -> Intent {
    pipelines(command).iter().map(|stages| stage_intent(&stages[0])).max().unwrap_or(Intent::Unknown)
}

fn stage_intent(stage: &[String]) -> Intent {
    let is_preamble = |word: &&str| word.contains('=') || ["sudo", "do", "then", "else", "time"].contains(word);
    // A quoted word may be a command, as in `bash -c 'make check'`.
    let words = stage.iter().flat_map(|word| word.split_whitespace());
    let words: Vec<_> = words.skip_while(is_preamble).take(32).collect();
    let is_in = |list: &str, word: &str| list.split(' ').any(|entry| entry == word);
    let Some(program) = words.first().and_then(|path| path.rsplit('/').next()) else { return Intent::Unknown };
    let writes = words.iter().any(|word| *word == ">" || word.starts_with("-i"));
    let names_log = words.iter().any(|word| [".log", ".out", ".txt", ".output"].iter().any(|end| word.ends_with(end)));
    let shows_history = program == "git" && words.iter().any(|word| is_in("diff show log blame grep", word));
    let asks_help = words.contains(&"--help");
    if shows_history || asks_help || is_in(SEARCHERS, program) || is_in(READERS, program) && !writes && !names_log {
        Intent::Read
    } else if is_in(READERS, program) || is_in("cd ls echo rm mkdir cp mv git test which wc", program) {
        Intent::Unknown
    } else {
        let mut stems = words
            .iter()
            .filter(|word| !word.starts_with('-') && !word.contains('='))
            .take(6)
            .filter_map(|word| word.rsplit('/').next()?.split(['.', ':']).next());
        if stems.any(|stem| is_in(RUNNERS, stem)) { Intent::Run } else { Intent::Unknown }
    }
}
