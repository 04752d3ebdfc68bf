//! Holds the manual's command lines against the parser.

use std::fs;
use std::path::{Path, PathBuf};

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser};
use regex::Regex;
use trommel_core::decision::Decision;

use super::Arguments;

/// The words of each call of trommel in some lines of shell.
fn calls(script: &str) -> Vec<Vec<String>> {
    let script = script.replace("\\\n", " ").replace("cargo run --release --", "trommel");
    let token = Regex::new(r#"#.*|[\n|;&<>()]|(?:"[^"]*"|'[^']*'|[^\s|;&<>()])+"#).unwrap();
    let tokens: Vec<_> = token.find_iter(&script).map(|token| token.as_str()).collect();
    let commands = tokens.split(|token| token.starts_with(['#', '\n', '|', ';', '&', '<', '>', '(', ')']));
    let words = |command: &[&str]| -> Vec<String> {
        let words = command.iter().skip_while(|word| word.contains('=') || **word == "$");
        words.map(|word| word.replace(['"', '\''], "")).collect()
    };
    commands.map(words).filter(|words| words.first().is_some_and(|program| program == "trommel")).collect()
}

/// A sentence may name a command or a flag without its values, or with placeholders such as `ID`.
fn problem(mut words: Vec<String>, is_in_sentence: bool) -> Option<String> {
    let is_placeholder =
        |word: &String| word.contains('…') || *word == word.to_uppercase() && *word != word.to_lowercase();
    if let Some(first) = words.iter().position(is_placeholder).filter(|_| is_in_sentence) {
        words.truncate(first);
    }
    let error = Arguments::try_parse_from(&words).err()?;
    let is_incomplete = match error.kind() {
        ErrorKind::DisplayHelp | ErrorKind::DisplayVersion => return None,
        ErrorKind::MissingRequiredArgument | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand => true,
        _ => error.to_string().contains("none was supplied"),
    };
    (!(is_incomplete && is_in_sentence)).then(|| format!("{}\n{error}", words.join(" ")))
}

#[test]
fn every_command_line_of_the_manual_is_accepted() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let is_page = |path: &PathBuf| path.extension().is_some_and(|extension| extension == "md");
    let code = Regex::new(r"(?s)```(\w*)\n(.*?)```|`([^`]+)`").unwrap();
    let (mut checked, mut problems) = (0, Vec::new());
    for page in docs.filter(is_page).chain([root.join("README.md")]) {
        for found in code.captures_iter(&fs::read_to_string(&page).unwrap()) {
            let (script, is_in_sentence) = match found.get(3) {
                Some(span) => (span.as_str().replace('\n', " "), true),
                None if matches!(&found[1], "sh" | "console") => (found[2].to_owned(), false),
                None => continue,
            };
            for words in calls(&script) {
                checked += 1;
                problems.extend(problem(words, is_in_sentence).map(|problem| format!("{}: {problem}", page.display())));
            }
        }
    }
    assert!(checked > 50 && problems.is_empty(), "of {checked}:\n{}", problems.join("\n"));
}

#[test]
fn a_wrong_command_line_is_noticed() {
    for wrong in ["trommel reprot", "A=1 trommel report --per week # why", "true && trommel mode cache.warm active"] {
        assert!(problem(calls(wrong).remove(0), true).is_some(), "{wrong}");
    }
    assert!(problem(calls("trommel attach").remove(0), false).is_some());
}

#[test]
fn the_helps_examples_are_accepted_and_it_names_every_decision() {
    for command in Arguments::command().get_subcommands() {
        for words in calls(&command.get_after_help().map(ToString::to_string).unwrap_or_default()) {
            assert_eq!(problem(words, false), None);
        }
    }
    let help = Arguments::command().find_subcommand("mode").unwrap().get_after_help().unwrap().to_string();
    for decision in Decision::WITH_MODES {
        assert!(help.contains(&format!("\n  {decision} ")), "{decision}");
    }
}
