//! Finds a harness's list of skills in a text.

use std::ops::Range;
use std::sync::LazyLock;

use memchr::memmem::Finder;

/// What a catalog follows, in each harness.
const OPENINGS: [&str; 3] =
    ["<available_skills>", "skills are available for use with the Skill tool:", "### Available skills"];

#[derive(Clone)]
pub struct Catalog {
    /// Where it stands in its passage.
    pub span: Range<usize>,
    pub text: String,
    pub skills: Vec<Skill>,
}

#[derive(Clone)]
pub struct Skill {
    pub name: String,
    pub description: String,
    /// What goes from the catalog's text when the description is hidden.
    removable: Range<usize>,
}

/// A quick test on a passage that is still JSON, where a client may have escaped the angle bracket.
pub fn may_be_in(raw: &[u8]) -> bool {
    static FINDERS: LazyLock<[Finder<'_>; 3]> =
        LazyLock::new(|| ["vailable_skills", OPENINGS[1], OPENINGS[2]].map(Finder::new));
    FINDERS.iter().any(|finder| finder.find(raw).is_some())
}

impl Catalog {
    pub fn find(passage: &str) -> Option<Self> {
        let mut starts = OPENINGS
            .iter()
            .flat_map(|opening| passage.match_indices(opening).take(4).map(|(at, _)| at + opening.len()));
        starts.find_map(|start| {
            let rest = passage[start..].trim_start();
            let start = passage.len() - rest.len();
            let (length, skills) = if rest.starts_with("<skill>") { elements(rest) } else { list(rest) };
            (!skills.is_empty()).then(|| Self { span: start..start + length, text: rest[..length].to_owned(), skills })
        })
    }

    /// The text without the descriptions of the skills that are not `described`.
    pub fn with_only(&self, described: &[bool]) -> String {
        let (mut text, mut copied) = (String::new(), 0);
        for (skill, _) in self.skills.iter().zip(described).filter(|(_, described)| !**described) {
            text.push_str(&self.text[copied..skill.removable.start]);
            copied = skill.removable.end;
        }
        text + &self.text[copied..]
    }
}

/// `<skill>` elements. Descriptions are not always escaped, so only the known tags count.
fn elements(text: &str) -> (usize, Vec<Skill>) {
    let (mut end, mut skills) = (0, Vec::new());
    while text[end..].trim_start().starts_with("<skill>")
        && let Some(length) = text[end..].find("</skill>")
    {
        let element = &text[end..end + length];
        let inside =
            element.find("<description>").zip(element.rfind("</description>")).filter(|(open, close)| open < close);
        let outside = inside.map_or([element, ""], |(open, close)| [&element[..open], &element[close..]]);
        let name = outside.iter().find_map(|text| text.split_once("<name>")?.1.split_once("</name>"));
        let (description, removable) = inside.map_or(("", end..end), |(open, close)| {
            (
                &element[open + "<description>".len()..close],
                end + element[..open].trim_end().len()..end + close + "</description>".len(),
            )
        });
        skills.extend(name.map(|(name, _)| Skill {
            name: name.trim().to_owned(),
            description: description.trim().to_owned(),
            removable,
        }));
        end += length + "</skill>".len();
    }
    (end, skills)
}

/// Lines of `- name: description`, up to a blank line, a tag or a heading. A description may go on in the next line.
fn list(text: &str) -> (usize, Vec<Skill>) {
    let is_inside = |line: &&str| !line.trim().is_empty() && !line.starts_with(['<', '#']);
    let text = text[..text.split_inclusive('\n').take_while(is_inside).map(str::len).sum()].trim_end();
    if !text.starts_with("- ") {
        return (0, Vec::new());
    }
    let mut start = 2;
    let skill = |entry: &str| {
        let at = start;
        start += entry.len() + "\n- ".len();
        let entry = entry.trim_end();
        let name = entry.split_once(": ").map_or(entry, |(name, _)| name);
        // Codex loads a skill by the file that is named at the end of its line.
        let end = entry.rfind(" (file: ").filter(|file| *file >= name.len()).unwrap_or(entry.len());
        let description = entry[name.len()..end].trim_start_matches(':').trim().to_owned();
        let from = if end < entry.len() { end.min(name.len() + 1) } else { name.len() };
        (!name.contains(char::is_whitespace)).then(|| Skill {
            name: name.trim_matches('`').to_owned(),
            description,
            removable: at + from..at + end,
        })
    };
    (text.len(), text[2..].split("\n- ").filter_map(skill).collect())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn each_format_loses_only_descriptions() {
        let cases = [
            (
                "see <available_skills> below\n<available_skills>\n- `a`: One.\n- `b`: Two.\n</available_skills>",
                "- `a`\n- `b`: Two.",
            ),
            (
                "These skills are available for use with the Skill tool:\n\n- p:a: One,\nand more.\n- b: Two.\n- c\n\nToday",
                "- p:a\n- b: Two.\n- c",
            ),
            (
                "### Available skills\n- a: One. (file: r/a.md)\n- b: (file: r/b.md)\n### How",
                "- a: (file: r/a.md)\n- b: (file: r/b.md)",
            ),
            (
                "<available_skills>\n <skill>\n  <name>a</name>\n  <description>x <\n</y></description>\n  <location>p</location>\n </skill>\n</available_skills>",
                "<skill>\n  <name>a</name>\n  <location>p</location>\n </skill>",
            ),
        ];
        for (passage, expected) in cases {
            assert!(may_be_in(passage.as_bytes()));
            assert_eq!(Catalog::find(passage).unwrap().with_only(&[false, true, true]), expected);
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(1000))]

        #[test]
        fn names_survive_any_catalog(body in r"(\n- |- |: |\n|é| \(file: |<skill>|</skill>|<description>|</description>|<skill><name>n</name>){0,14}") {
            let passage = format!("<available_skills>{body}");
            if let Some(catalog) = Catalog::find(&passage) {
                prop_assert_eq!(&passage[catalog.span.clone()], catalog.with_only(&vec![true; catalog.skills.len()]));
                let bare = catalog.with_only(&vec![false; catalog.skills.len()]);
                prop_assert!(catalog.skills.iter().all(|skill| bare.contains(&skill.name)));
            }
        }
    }
}
