//! What the words of a program's command line say about its output: a log of work, or the answer to a question.

use super::shell::is_prefix;
use super::tools::Programs;
use super::{Tools, Work};

/// How far into a command line the program and its subcommand may stand, as in `docker compose exec web npm test`.
const LEADING_WORDS: usize = 6;
/// They say what to do, and most lines of a log could be said to name them.
const VERBS: [&str; 6] = ["run", "test", "tests", "build", "check", "install"];
/// A flag that starts so asks for an answer in place of the work.
const ASKING_FLAGS: [&str; 4] = ["--list", "--print-", "--dump", "--explain"];

pub struct Run<'a> {
    /// The program and its operands.
    words: Vec<&'a str>,
    flags: Vec<&'a str>,
    /// The word right after the program.
    subcommand: &'a str,
    programs: &'a Programs,
}

impl<'a> Run<'a> {
    pub fn of(stage: &'a [String], tools: &'a Tools) -> Self {
        // A quoted word may be a command, as in `bash -c 'make check'`.
        let all = stage.iter().flat_map(|word| word.split_whitespace()).skip_while(|word| is_prefix(word));
        let subcommand = all.clone().nth(1).unwrap_or_default();
        let (mut words, mut flags, mut previous) = (Vec::new(), Vec::new(), "");
        for word in all.filter(|word| !word.starts_with("2>")) {
            if word.starts_with('-') {
                flags.push(word);
            } else if !is_setting(previous) {
                words.push(word);
            }
            previous = word;
        }
        Self { words, flags, subcommand, programs: &tools.programs }
    }

    pub fn work(&self) -> Work {
        match self.goals() {
            Some(goals) if !goals.is_empty() && !self.has_building_goal() => Work::Task,
            _ if self.leading().any(|word| self.programs.build.has(stem(word))) => Work::Build,
            _ => Work::Other,
        }
    }

    pub fn has_building_goal(&self) -> bool {
        self.goals().is_some_and(|goals| goals.iter().any(|goal| self.builds(goal)))
    }

    pub fn asks(&self) -> bool {
        let asks = |word: &str| {
            !word.contains(['/', '\\'])
                && !word.starts_with('-')
                && (word.contains(':') || !word.contains('.'))
                && parts(word).any(|part| self.programs.asking_words.has(part))
                && !self.builds(word)
        };
        let has_flag =
            |starts: &[&str]| self.flags.iter().any(|flag| starts.iter().any(|start| flag.starts_with(start)));
        match self.goals() {
            _ if has_flag(&ASKING_FLAGS) => true,
            Some(goals) => goals.into_iter().any(asks),
            // `gh run view --log` fetches a log.
            None if self.flags.iter().any(|flag| ["--log", "--log-failed"].contains(flag)) => false,
            // After `install` or `pytest`, a word is a package's or a test's name.
            None => {
                let mut leading = self.leading().take_while(|word| !self.programs.build.has(stem(word)));
                asks(self.subcommand) || leading.next().is_some() && leading.any(asks)
            }
        }
    }

    /// The packages, targets and tests that it names.
    pub fn subjects(&self) -> impl Iterator<Item = &'a str> {
        self.words.iter().copied().skip(1).filter(|word| !VERBS.contains(word) && !word.starts_with('$'))
    }

    fn leading(&self) -> impl Iterator<Item = &'a str> {
        self.words.iter().copied().filter(|word| !word.contains('=')).take(LEADING_WORDS)
    }

    /// The tasks, if the program is one that runs tasks.
    fn goals(&self) -> Option<Vec<&'a str>> {
        let mut before = self.leading().take_while(|word| !VERBS[1..].contains(word));
        let runner = before.position(|word| self.programs.task_runners.has(stem(word)))?;
        Some(self.words.iter().copied().filter(|word| !word.contains('=')).skip(runner + 1).collect())
    }

    fn builds(&self, goal: &str) -> bool {
        parts(goal).any(|part| self.programs.build.has(part))
    }
}

/// Whether the word after this one says how to work, and not on what.
fn is_setting(flag: &str) -> bool {
    ["-C", "-r"].contains(&flag)
        || flag.starts_with("--")
            && ["level", "format", "reporter", "configuration"].iter().any(|end| flag.ends_with(end))
}

/// A program's or a script's name, without its folder and ending.
fn stem(word: &str) -> &str {
    word.rsplit('/').next().and_then(|name| name.split(['.', ':']).next()).unwrap_or(word)
}

/// The words in a name such as `help:effective-pom` or `dependencyTree`.
fn parts(name: &str) -> impl Iterator<Item = &str> {
    let goes_on = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && (a.is_ascii_uppercase() || b.is_ascii_lowercase())
    };
    name.as_bytes().chunk_by(goes_on).filter_map(|part| str::from_utf8(part).ok())
}
