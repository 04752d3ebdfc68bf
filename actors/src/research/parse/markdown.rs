//! Reads Markdown and plain text.

use super::{Kind, Outline};

pub fn read_plain(text: &str, outline: &mut Outline) {
    text.replace("\r\n", "\n").split("\n\n").for_each(|paragraph| outline.push(Kind::Paragraph, paragraph, ""));
}

pub fn read(text: &str, outline: &mut Outline) {
    let mut lines = text.lines().peekable();
    while let Some(line) = lines.next() {
        if let Some((fence, info)) = fence(line) {
            let closes =
                |line: &str| self::fence(line).is_some_and(|(end, info)| end.starts_with(fence) && info.is_empty());
            let code: Vec<_> = lines.by_ref().take_while(|line| !closes(line)).collect();
            outline.push(Kind::Code, &code.join("\n"), info.split([' ', ',']).next().unwrap_or_default());
        } else if let Some((level, text)) = heading(line) {
            outline.heading(level, text, "");
        } else if line.trim().is_empty() {
            continue;
        } else if let Some(rule) = lines.next_if(|next| is_underline(next)) {
            outline.heading(if rule.starts_with('=') { 1 } else { 2 }, line, "");
        } else {
            let goes_on = |next: &&str| !next.trim().is_empty() && fence(next).is_none() && heading(next).is_none();
            let mut block = vec![line];
            block.extend(std::iter::from_fn(|| lines.next_if(goes_on)));
            outline.push(kind(line), &block.join("\n"), "");
        }
    }
}

fn fence(line: &str) -> Option<(&str, &str)> {
    let line = line.trim();
    let mark = line.chars().next().filter(|mark| matches!(mark, '`' | '~'))?;
    let (fence, info) = line.split_at(line.len() - line.trim_start_matches(mark).len());
    (fence.len() >= 3 && !info.contains('`')).then_some((fence, info.trim()))
}

fn heading(line: &str) -> Option<(usize, &str)> {
    let (marks, text) = line.split_once(' ')?;
    ((1..=6).contains(&marks.len()) && marks.bytes().all(|mark| mark == b'#')).then_some((marks.len(), text))
}

fn is_underline(line: &str) -> bool {
    line.len() >= 3
        && ['=', '-'].into_iter().any(|mark| line.trim_end().trim_start_matches(mark).is_empty())
        && !line.trim().is_empty()
}

fn kind(line: &str) -> Kind {
    let start = line.trim_start();
    let is_numbered = start.split_once(". ").is_some_and(|(number, _)| number.parse::<u16>().is_ok());
    match start.as_bytes() {
        [b'-' | b'*' | b'+', b' ', ..] => Kind::List,
        _ if is_numbered => Kind::List,
        _ if line.starts_with("    ") || line.starts_with('\t') => Kind::Code,
        [b'>', ..] => Kind::Quote,
        [b'|', ..] => Kind::Table,
        _ => Kind::Paragraph,
    }
}
