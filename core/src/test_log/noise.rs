//! Which passing tests and lines of progress are surely noise. Status words alone do not tell: a table of services has
//! rows that end in `OK`, and a script's report may start each line with "Checking".

use std::sync::LazyLock;

use foldhash::HashMap;
use regex::Regex;

use super::line::{Kind, Line, is_dots};
use crate::output::Work;

/// Noise recurs. A line with fewer of its kind may be a verdict.
const RECURRING: usize = 3;
/// Skipped and slow tests stay while they are the exception.
const MOST_TELLING: usize = 100;

struct Patterns {
    test: Regex,
    chatter: Regex,
    telling: Regex,
    skipped: Regex,
    compiler: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |source: &str| Regex::new(source).expect("a valid pattern");
    Patterns {
        test: pattern(
            r"::|\.\.\. ?[A-Za-z ]|^(✓|✔|√|--- PASS|ok [0-9]|\[ +OK|PASS |Passed |test)| > .*(PASSED|SKIPPED)",
        ),
        chatter: pattern(
            r"(?x)^(\[[\ 0-9%/]+\]\ |go:\ )?
              ( (?i-u:compiling|download(ing|ed)|collecting|unpacking|building|linking|installing|built\ target)[\ :]
              | Requirement\ already | Preparing\ to | Selecting\ prev | Setting\ up | Using\ cached | Get:[0-9] | remote:
              | (Receiving|Resolving)\ (obj|del) | ===\ (RUN|PAUSE|CONT) | \[\ RUN | travis_ | sha256: | [━█] | [0-9a-f]{12}:\ )",
        ),
        // A test that was skipped or took long, and a measurement.
        telling: pattern(
            r"(?i-u:\b(skip(ped)?|ignored|pending|xfail|xpass|todo|coverage)\b)|^[○↓]|[ (\[][1-9][0-9]*(\.[0-9]+)? ?s(ec)?(?-u:\b)|[0-9]{4} ?ms",
        ),
        skipped: pattern(r"^ *[○↓]|(?-u:\b(SKIP(PED)?)\b)|\.\. ?(skipped|ignored)"),
        compiler: pattern(r"^(\[[ 0-9%/]+\] )?(?i-u:cc|cxx|gcc|g\+\+|clang|libtool)[ :+]"),
    }
});

/// Whether the line of a test that did not fail says that it did not run.
pub fn is_skipped(text: &str) -> bool {
    PATTERNS.skipped.is_match(text)
}

/// For each line, whether it is noise beyond doubt. That depends on the `work` that the command does.
pub fn sure(lines: &[Line], work: Work) -> Vec<bool> {
    let builds = work == Work::Build;
    let family = |line: &Line| {
        let first = line.body.split(|c: char| !c.is_alphabetic()).find(|word| !word.is_empty());
        let is_chatter = PATTERNS.chatter.is_match(line.body);
        first
            .filter(|_| line.kind == Kind::Progress && !is_chatter && !is_dots(line.body))
            .unwrap_or_default()
            .to_owned()
    };
    let mut families = HashMap::<_, usize>::default();
    let routine = lines.iter().filter(|line| matches!(line.kind, Kind::Pass | Kind::Progress));
    routine.for_each(|line| *families.entry((line.kind == Kind::Pass, family(line))).or_default() += 1);
    // In a chain of commands, whatever follows the totals is another command's.
    let totals = lines.iter().rposition(|line| line.counts && matches!(line.kind, Kind::Summary | Kind::Failure));
    let is_telling = |line: &Line| line.kind == Kind::Pass && PATTERNS.telling.is_match(line.body);
    let are_many = lines.iter().filter(|line| is_telling(line)).count() > MOST_TELLING;
    let is_sure = |(at, line): (usize, &Line)| {
        let before_totals = totals.is_some_and(|totals| at < totals);
        let is_recognised = match line.kind {
            Kind::Pass => {
                (are_many || !is_telling(line)) && (builds || before_totals && PATTERNS.test.is_match(line.body))
            }
            Kind::Progress if work == Work::Task && PATTERNS.compiler.is_match(line.body) => true,
            Kind::Progress => builds || PATTERNS.chatter.is_match(line.body) || before_totals && is_dots(line.body),
            _ => false,
        };
        is_recognised && families[&(line.kind == Kind::Pass, family(line))] >= RECURRING
    };
    lines.iter().enumerate().map(is_sure).collect()
}
