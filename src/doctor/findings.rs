//! What the checks have found, a line each.

use std::fmt;

#[derive(Clone, Copy, PartialEq)]
pub enum Level {
    Ok,
    /// Something that the user may have chosen.
    Note,
    /// Agents work, but may save less than they could.
    Warning,
    Broken,
}

#[derive(Default)]
pub struct Findings(Vec<(Level, &'static str, String)>);

impl Findings {
    pub(super) fn add(&mut self, level: Level, link: &'static str, text: String) {
        self.0.push((level, link, text));
    }

    /// For a step whose own error says what to do.
    pub(super) fn check<T>(&mut self, link: &'static str, outcome: anyhow::Result<T>, success: String) -> Option<T> {
        match &outcome {
            Ok(_) => self.add(Level::Ok, link, success),
            Err(error) => self.add(Level::Broken, link, format!("{error:#}")),
        }
        outcome.ok()
    }

    pub fn is_broken(&self) -> bool {
        self.0.iter().any(|(level, ..)| *level == Level::Broken)
    }
}

impl fmt::Display for Findings {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (level, link, text) in &self.0 {
            let word = match level {
                Level::Ok => "ok",
                Level::Note => "note",
                Level::Warning => "warning",
                Level::Broken => "BROKEN",
            };
            writeln!(out, "{word:<8} {link:<16} {text}")?;
        }
        Ok(())
    }
}
