//! Splits a shell command into its parts, without running or expanding anything.

use std::iter::Peekable;
use std::str::Chars;

/// The words of one program in a pipeline.
pub type Stage = Vec<String>;

/// Splits a command into pipelines, stages and unquoted words. Sending stdout to a file is the word `>`.
pub fn pipelines(command: &str) -> Vec<Vec<Stage>> {
    let mut chars = command.chars().peekable();
    let (mut all, mut stages, mut stage) = (Vec::new(), Vec::new(), Stage::new());
    let mut here_document: Option<String> = None;
    while let Some(&next) = chars.peek() {
        match next {
            ' ' | '\t' | '\r' => drop(chars.next()),
            '#' => while chars.next_if(|c| *c != '\n').is_some() {},
            '|' | ';' | '&' | '\n' | '(' | ')' => {
                chars.next();
                stages.push(std::mem::take(&mut stage));
                if next != '|' || chars.next_if_eq(&'|').is_some() {
                    all.push(std::mem::take(&mut stages));
                }
                if next == '\n'
                    && let Some(end) = here_document.take()
                {
                    while chars.peek().is_some()
                        && chars.by_ref().take_while(|c| *c != '\n').collect::<String>().trim() != end
                    {
                    }
                }
            }
            _ => match word(&mut chars) {
                (text, false) if text.starts_with("<<") && !text.starts_with("<<<") => {
                    here_document = Some(text.trim_start_matches(['<', '-']).to_owned());
                }
                (text, _) if here_document.as_deref() == Some("") => here_document = Some(text),
                (text, false) if text.starts_with('>') && !text.starts_with(">&") => stage.push(">".to_owned()),
                (text, true) if text == ">" => {}
                (text, _) => stage.push(text),
            },
        }
    }
    stages.push(stage);
    all.push(stages);
    all
}

/// The next word, and whether it began with a quote.
fn word(chars: &mut Peekable<Chars<'_>>) -> (String, bool) {
    let quoted = matches!(chars.peek(), Some('"' | '\''));
    let (mut text, mut quote, mut depth) = (String::new(), None, 0);
    while let Some(&next) = chars.peek() {
        let joins = (next == '&' && text.ends_with('>')) || (next == '(' && text.ends_with(['$', '<']));
        if quote.is_none() && depth == 0 && !joins && " \t\r\n|;&()".contains(next) {
            break;
        }
        chars.next();
        match (next, quote) {
            ('"' | '\'', None) => quote = Some(next),
            _ if quote == Some(next) => quote = None,
            ('\\', None | Some('"')) => match chars.next_if(|c| !c.is_alphanumeric()) {
                Some('\n') => {}
                escaped => text.push(escaped.unwrap_or('\\')),
            },
            ('(' | ')', None) => {
                depth += if next == '(' { 1 } else { -1 };
                text.push(next);
            }
            _ => text.push(next),
        }
    }
    (text, quoted)
}
