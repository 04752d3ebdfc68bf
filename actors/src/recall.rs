//! Gives the model back the lines that it asks for with `echo trommel:recall ID A-B`.

use std::str::FromStr;
use std::sync::{Arc, LazyLock};

use actix::{Actor, Context, Handler, Message, ResponseFuture};
use regex::{Captures, Regex};

use trommel_core::decision::Decision;
use trommel_core::history::{Form, RecallId, Rewrite};
use trommel_core::output::Output;
use trommel_core::shortening::NewResult;
use trommel_io::store::Store;

const DIRECTIVE: &str = RecallId::DIRECTIVE;
/// More than any model asks for in one call. It bounds what one result can grow to.
const MAX_RANGES: usize = 32;
pub const MISSING: &str = "is not in the archive; the call that produced it can be run again";

/// Lines of an original, counted from 1. Both ends are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lines {
    first: usize,
    last: usize,
}

impl Lines {
    pub const ALL: Self = Self { first: 1, last: usize::MAX };

    /// The lines and the numbers of the first and the last, or why there are none.
    pub fn of(self, original: &str) -> Result<(String, usize, usize), String> {
        let lines: Vec<_> = original.split('\n').take(self.last).skip(self.first - 1).collect();
        if lines.is_empty() {
            return Err(format!("has only {} lines", original.split('\n').count()));
        }
        Ok((lines.join("\n"), self.first, self.first + lines.len() - 1))
    }
}

impl FromStr for Lines {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once(['-', '–']).unwrap_or((text, text));
        let last = if last.trim().is_empty() { Ok(usize::MAX) } else { last.trim().parse() };
        match (first.trim().parse::<usize>(), last) {
            (Ok(first), Ok(last)) if first.max(1) <= last => Ok(Self { first: first.max(1), last }),
            _ => Err(format!("{text:?} is not a range of lines, such as 120-180")),
        }
    }
}

pub struct Recall(pub Store);

impl Actor for Recall {
    type Context = Context<Self>;
}

/// Appends to a result the lines that its call asked for. `None` if it asked for none.
#[derive(Message)]
#[rtype(result = "Option<Rewrite>")]
pub struct Expand(pub Arc<NewResult>);

impl Handler<Expand> for Recall {
    type Result = ResponseFuture<Option<Rewrite>>;

    fn handle(&mut self, Expand(case): Expand, _: &mut Context<Self>) -> Self::Result {
        let store = self.0.clone();
        Box::pin(async move {
            let output = Output::unwrap(case.parts.clone(), &case.tools);
            let wanted = directives(case.intent.directives.as_deref()?, &output.text());
            let mut texts: Vec<String> = output.bodies().map(str::to_owned).collect();
            let appended = texts.last_mut()?;
            for (id, lines) in &wanted {
                let id = id.clone();
                let section = store.ask({
                    let (id, lines) = (id.clone(), *lines);
                    move |store| Ok(section(&id, lines, store.original(&id)?.as_deref()))
                });
                let unreadable = |_| format!("[{id} cannot be read from the archive just now]");
                appended.push_str(if appended.ends_with('\n') { "" } else { "\n" });
                appended.push_str(&section.await.unwrap_or_else(unreadable));
            }
            let recalled = wanted.into_iter().filter_map(|(id, _)| id.parse().ok()).next();
            let sent = texts.join("\n");
            let parts = output.rewrap(texts);
            parts.iter().any(Option::is_some).then(|| Rewrite {
                form: Form::new(Decision::Recall, parts, recalled),
                original: output.text(),
                sent,
                label: case.intent.label.clone(),
                reason: "the model asked for these lines".to_owned(),
            })
        })
    }
}

fn section(id: &str, lines: Lines, original: Option<&str>) -> String {
    match original.ok_or_else(|| MISSING.to_owned()).and_then(|original| lines.of(original)) {
        Ok((text, first, last)) => format!("[lines {first}-{last} of {id}]\n{text}"),
        Err(why) => format!("[{id} {why}]"),
    }
}

/// What the command asks for, as far as the output shows that it ran: a refusal quotes a directive, but not at the
/// start of a line.
fn directives(command: &str, output: &str) -> Vec<(String, Lines)> {
    // PowerShell echoes each word on a line of its own.
    static SPREAD: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(&format!(r"(?m)^{DIRECTIVE}\r?\n[0-9A-Za-z]+(\r?\n[0-9]+-[0-9]*)*")).expect("a valid pattern")
    });
    let output = SPREAD.replace_all(output, |found: &Captures<'_>| found[0].replace(['\r', '\n'], " "));
    let echoed =
        output.lines().map(|line| line.trim_matches([' ', '"', '\''])).filter(|line| line.starts_with(DIRECTIVE));
    let mut wanted = Vec::new();
    for directive in echoed.flat_map(|line| line.split(DIRECTIVE).skip(1)).take(MAX_RANGES) {
        let mut words = directive.split([' ', '\t', ',']).filter(|word| !word.is_empty());
        let is_id = |id: &&str| command.contains(id) && id.len() < 64 && id.chars().all(char::is_alphanumeric);
        let Some(id) = words.next().filter(is_id) else { continue };
        let ranges: Vec<Lines> = words.map_while(|word| word.parse().ok()).take(MAX_RANGES).collect();
        for lines in if ranges.is_empty() { vec![Lines::ALL] } else { ranges } {
            let request = (id.to_lowercase(), lines);
            if wanted.len() < MAX_RANGES && !wanted.contains(&request) {
                wanted.push(request);
            }
        }
    }
    wanted
}

/// The lines of an archived text, for people and for the MCP tool.
pub fn read(store: &Store, id: &RecallId, lines: Lines) -> Result<String, String> {
    let original = store.original(id.as_str()).map_err(|error| error.to_string())?;
    let found = original.ok_or_else(|| MISSING.to_owned()).and_then(|original| lines.of(&original));
    found.map(|(text, ..)| text).map_err(|why| format!("{id} {why}"))
}
