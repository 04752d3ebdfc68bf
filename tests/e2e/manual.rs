//! The manual's links, settings and figures. `src/cli/manual.rs` checks its command lines.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::home::{trommel, write};
use crate::support::{Setup, logs};

pub fn read_page(name: &str) -> String {
    fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join(name)).unwrap()
}

/// The README and every page under `docs`, each with its text.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let paths = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    paths.chain([root.join("README.md")]).map(|path| (path.clone(), fs::read_to_string(path).unwrap())).collect()
}

/// Each fenced block's language and text.
pub fn blocks(page: &str) -> impl Iterator<Item = (&str, &str)> {
    page.split("```").skip(1).step_by(2).map(|block| block.split_once('\n').unwrap())
}

fn prose(page: &str) -> String {
    page.split("```").step_by(2).collect()
}

/// The anchors that GitHub gives a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    prose(page).lines().filter(|line| line.starts_with('#')).map(anchor).collect()
}

#[test]
fn every_relative_link_leads_to_a_file_and_a_heading() {
    let link = Regex::new(r"\]\(([^)#:\s]*)(?:#([^)\s]*))?\)").unwrap();
    let (mut checked, mut broken) = (0, Vec::new());
    for (path, page) in pages() {
        for found in link.captures_iter(&prose(&page)) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has = |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).iter().any(|own| own == anchor);
            checked += 1;
            if !target.exists() || found.get(2).is_some_and(|anchor| !has(anchor.as_str())) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert!(checked > 50 && broken.is_empty(), "of {checked}: {broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    for (path, _) in pages().into_iter().filter(|(path, _)| !path.ends_with("README.md")) {
        let link = format!("](docs/{})", path.file_name().unwrap().display());
        assert!(read_page("README.md").lines().any(|line| line.starts_with('|') && line.contains(&link)), "{link}");
    }
}

#[test]
fn every_example_of_settings_loads() {
    let mut loaded = 0;
    for (path, page) in pages() {
        for (_, example) in blocks(&page).filter(|(language, _)| *language == "toml") {
            let table: toml::Table = example.parse().unwrap_or_else(|error| panic!("{}: {error}", path.display()));
            let is_for_codex = ["model_providers", "openai_base_url", "mcp_servers"].map(|key| table.contains_key(key));
            let file = match table.get("tools") {
                _ if is_for_codex.contains(&true) => continue,
                _ if table.contains_key("model") => "data/models.toml",
                Some(tools) if tools.get("shorten").is_none() => "data/tools.toml",
                _ => "data/trommel.toml",
            };
            let setup = Setup::as_shipped();
            write(&setup, file, example);
            // A report on a log loads every setting, and connects to nothing that one names.
            logs::write(&setup, "log.jsonl", &[logs::claude("a", 0, [1000, 0, 10])]);
            let output = setup.command(&["report", "log.jsonl"]).output().unwrap();
            let complaint = String::from_utf8_lossy(&output.stderr);
            assert!(output.status.success() && complaint.is_empty(), "{}:\n{example}{complaint}", path.display());
            loaded += 1;
        }
    }
    assert!(loaded >= 5, "{loaded}");
}

#[test]
fn the_help_has_no_figures_and_the_readmes_have_a_method() {
    let shares = |text: &str| -> Vec<String> {
        Regex::new(r"\d+\.\d+%").unwrap().find_iter(text).map(|share| share.as_str().to_owned()).collect()
    };
    let (help, readme) = (shares(&trommel(&Setup::new(), "--help", 0)), shares(&prose(&read_page("README.md"))));
    let figures = shares(&read_page("docs/figures.md"));
    assert!(help.is_empty() && !readme.is_empty(), "{help:?} {readme:?}");
    assert!(readme.iter().all(|share| figures.contains(share)), "{readme:?}");
}
