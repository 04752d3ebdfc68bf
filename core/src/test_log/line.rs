//! What one line is, judged without its neighbours.

use super::words::{Word, is_troubled_pair, look_up};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Blank,
    Pass,
    Progress,
    Failure,
    /// Mentions trouble without the form of a failure report.
    Suspect,
    Warning,
    /// Totals or a verdict that report no failure.
    Summary,
    Frame,
    /// A command echoed by a script or CI system. What follows has nothing to do with what came before.
    Stage,
    /// An unrecognised line that follows a template. Only the other lines can tell.
    Bulk,
    Plain,
}

#[derive(Clone)]
pub(super) struct Line<'a> {
    pub text: &'a str,
    /// The text without timestamps, tags and indentation.
    pub body: &'a str,
    pub indent: usize,
    pub kind: Kind,
    /// Reports an exit status, so the explanation lies before it.
    pub exits: bool,
    /// A hash that ignores numbers, paths and quoted names, so copies of one message share it.
    pub shape: u64,
    /// Whether it counts tests, as a total does.
    pub counts: bool,
}

/// Status stands at a line's start or end, so a longer line is only read there.
const WINDOW: usize = 320;

impl<'a> Line<'a> {
    pub fn read(text: &'a str) -> Self {
        let (rest, level) = strip_prefixes(text);
        let body = rest.trim();
        let indent = rest.bytes().map_while(|byte| [(b' ', 1), (b'\t', 4)].iter().find(|pad| pad.0 == byte));
        let indent = indent.map(|pad| pad.1).sum();
        let facts = Facts::gather(body);
        let kind = match (facts.kind(body), level) {
            (kind @ (Kind::Blank | Kind::Frame), _) | (kind, None) => kind,
            (Kind::Failure, Some(Kind::Warning)) if facts.failed_count => Kind::Failure,
            (Kind::Summary, Some(Kind::Warning)) => Kind::Summary,
            (_, Some(level)) => level,
        };
        Self { text, body, indent, kind, exits: facts.exits, shape: facts.shape, counts: facts.counts > 0 }
    }

    pub fn is_routine(&self) -> bool {
        matches!(self.kind, Kind::Pass | Kind::Progress)
    }

    /// Whether a CI system wrote it, to open a part of a job's log.
    pub fn marks_job(&self) -> bool {
        ["travis_", "##[group]", "::group::", "section_start"].iter().any(|mark| self.body.starts_with(mark))
    }

    /// Whether it reads as a failure only for starting with a place, as a search's hit does too.
    pub fn is_bare_diagnostic(&self) -> bool {
        self.kind == Kind::Failure && is_diagnostic(self.body) && !self.body.contains("error")
    }
}

/// Removes what CI systems and wrappers put before every line. A tag such as `[ERROR]` is returned as a level.
fn strip_prefixes(mut text: &str) -> (&str, Option<Kind>) {
    let is_time = |token: &str| {
        // A number before a colon is an id, such as that of an image's layer.
        let is_id = token.strip_suffix(':').is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_digit()));
        token.len() >= 8
            && !is_id
            && token.starts_with(|c: char| c.is_ascii_digit())
            && token.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'-' | b':' | b'.' | b',' | b'T' | b'Z' | b'+'))
    };
    // `gh run view --log` names the job and the step first.
    if let Some(tab) = memchr::memchr_iter(b'\t', text.as_bytes()).nth(1)
        && text[tab + 1..].split(' ').next().is_some_and(is_time)
    {
        text = &text[tab + 1..];
    }
    let (mut level, mut in_step) = (None, false);
    for _ in 0..4 {
        let trimmed = text.trim_ascii_start();
        let (token, rest) = trimmed.split_once(' ').unwrap_or((trimmed, ""));
        let is_numeric = |text: &str| !text.is_empty() && text.bytes().all(|b| b.is_ascii_digit() || b == b'.');
        if let Some(tag) = token.strip_prefix('[').and_then(|tag| tag.strip_suffix(']')) {
            match look_up(tag) {
                Word::Fail => level = Some(Kind::Failure),
                Word::Warning => level = Some(Kind::Warning),
                Word::Unknown if !rest.is_empty() || tag.bytes().all(|byte| byte.is_ascii_alphabetic()) => {}
                _ => break,
            }
            text = rest;
        } else if text.starts_with('#') && is_numeric(&token[1..]) && !rest.starts_with([' ', '/']) {
            (text, in_step) = (rest, true);
        } else if is_time(token) || text.starts_with("npm ") || in_step && is_numeric(token) {
            (text, in_step) = (rest, false);
        } else if let Some(rest) = strip_task(text) {
            text = rest;
        } else if let Some(rest) = rest.trim_ascii_start().strip_prefix("| ")
            && token.strip_suffix(|c: char| c.is_ascii_digit()).is_some_and(|name| name.ends_with(['-', '_']))
        {
            text = rest;
        } else {
            break;
        }
    }
    (text, level)
}

/// Removes the `package:test: ` or `package test: ` that a monorepo's task runner adds.
fn strip_task(text: &str) -> Option<&str> {
    let colon = text.as_bytes().windows(2).take(64).position(|pair| pair == b": ")?;
    let (package, task) = text[..colon].split_once([':', ' '])?;
    let is_package =
        package.starts_with(|c: char| c == '@' || c.is_ascii_lowercase()) && look_up(package) == Word::Unknown;
    (is_package && matches!(task, "test" | "build" | "lint" | "typecheck")).then(|| &text[colon + 2..])
}

/// What a single pass over a line's words finds.
#[derive(Default)]
struct Facts {
    first: Option<Word>,
    /// The first word is a status in capitals, or stands apart as one.
    leads: bool,
    /// The line ends in a status, apart from timings.
    ends_passing: bool,
    /// A passing status follows a row of dots, so the rest of the line is a remark on it.
    led_to_pass: bool,
    counts: u8,
    failed_count: bool,
    fails: bool,
    suspect: bool,
    warns: bool,
    outcome: bool,
    exits: bool,
    shape: u64,
}

impl Facts {
    fn gather(body: &str) -> Self {
        let head = body.floor_char_boundary(WINDOW);
        let tail = body.ceil_char_boundary(body.len().saturating_sub(WINDOW / 4)).max(head);
        let tokens = body[..head].split_ascii_whitespace().chain(body[tail..].split_ascii_whitespace());
        let mut tokens = tokens.map(Token::read).peekable();
        let (mut facts, mut previous, mut exiting) = (Self::default(), Token::read(""), 0_u8);
        while let Some(token) = tokens.next() {
            let labelled = token.after.starts_with([':', '=']);
            let before = previous.number().filter(|_| previous.after.is_empty());
            let before = before.or(previous.text.eq_ignore_ascii_case("no").then_some(false));
            let after = token.value().or(tokens.peek().and_then(Token::number));
            let count = if labelled || body.starts_with(['#', 'ℹ']) { after.or(before) } else { before };
            let is_first = facts.first.is_none() && token.text.starts_with(|c: char| c.is_ascii_alphabetic());
            let shouts = !token.text.bytes().any(|byte| byte.is_ascii_lowercase());
            let is_marked = shouts || labelled || is_first;
            if is_first {
                facts.first = Some(token.word);
                facts.leads = count.is_none() && (shouts || !token.after.is_empty() || token.raw.len() == 2);
                facts.leads |= token.text == "Passed";
            }
            match (token.word, count) {
                (Word::Pass | Word::Unit | Word::Warning | Word::Fail, Some(nonzero)) => {
                    facts.counts = facts.counts.saturating_add(1);
                    facts.failed_count |= nonzero && token.word == Word::Fail;
                    facts.ends_passing = false;
                }
                (Word::Pass, None) if previous.text.eq_ignore_ascii_case("not") => facts.fails = true,
                (Word::Pass, None) => {
                    let is_led = previous.raw.ends_with("..") || previous.text.is_empty();
                    facts.led_to_pass |= previous.raw.ends_with("...");
                    facts.ends_passing = shouts || is_led || matches!(token.text, "passed" | "xfail");
                }
                (Word::Fail, None) => {
                    let ends_line =
                        token.text == "failed" && tokens.peek().is_none_or(|next| next.raw.starts_with('('));
                    facts.fails |= is_marked && !facts.warns || ends_line || token.text == "panicked";
                    (facts.suspect, facts.ends_passing) = (true, false);
                }
                (Word::Trouble, _) => facts.suspect = true,
                (Word::Warning, None) => facts.warns |= !facts.fails && (is_marked || previous.is_position()),
                // A bare `exit 1` is a script being echoed.
                (Word::Exit, _) if body.len() > 8 => exiting = 5,
                (Word::Number(nonzero), _) if exiting > 0 => {
                    (facts.exits, exiting) = (true, 0);
                    facts.fails |= nonzero;
                }
                (Word::Outcome, _) => facts.outcome |= is_marked || token.text != "successfully",
                _ if token.text.ends_with("Error") || token.text.ends_with("Exception") => {
                    facts.fails |= is_marked && !facts.warns;
                    facts.suspect = true;
                }
                _ if labelled && token.text.ends_with("Warning") => facts.warns = true,
                _ => facts.suspect |= is_troubled_pair(previous.text, token.text),
            }
            facts.fails |= token.text == "error" && previous.is_position();
            facts.fails |= token.raw == "***" && (previous.raw.is_empty() || previous.text.contains("make"));
            exiting = exiting.saturating_sub(1);
            if token.text.len() > 1 && token.text.bytes().all(|byte| byte.is_ascii_alphabetic()) {
                let is_timing = matches!(token.text, "ms" | "sec" | "secs" | "seconds");
                facts.ends_passing &= token.word == Word::Pass || is_timing || token.raw.contains(['(', ')']);
                if !is_timing && !token.raw.starts_with(['\'', '"', '`', '‘']) {
                    let hash = token.text.bytes().fold(1, |hash, byte| mix(hash, byte.into()));
                    facts.shape = mix(facts.shape, hash);
                }
            }
            previous = token;
        }
        facts
    }

    fn kind(&self, body: &str) -> Kind {
        let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| body.starts_with(prefix));
        let leads = |word| self.leads && self.first == Some(word);
        let is_numbered = body.split_once(')').is_some_and(|(number, _)| number.parse::<u16>().is_ok());
        if body.is_empty() {
            Kind::Blank
        } else if body.starts_with(['✓', '✔', '√', '✅', '○', '↓']) {
            if self.counts > 1 { Kind::Summary } else { Kind::Pass }
        } else if body.starts_with(['✗', '✘', '✕', '✖', '×', '❌', '●', '⨯'])
            || starts(&["not ok", "E  ", "E: ", "e: ", "! ", "##[error]", "::error", "____"])
            || is_numbered
        {
            Kind::Failure
        } else if starts(&["=== RUN", "=== PAUSE", "=== CONT", "[ RUN ", "# Subtest", "◇ ", "checking "]) {
            Kind::Progress
        } else if starts(&["ok  \t", "ok\t"]) || body == "PASS" {
            // Go's verdict on a package, perhaps with its coverage.
            Kind::Summary
        } else if is_next(body) {
            Kind::Stage
        } else if is_frame(body) {
            Kind::Frame
        } else if leads(Word::Pass) && (self.counts == 0 || body.starts_with("ok ")) {
            Kind::Pass
        } else if self.failed_count || leads(Word::Fail) && self.fails {
            Kind::Failure
        } else if self.led_to_pass && !self.fails || self.ends_passing && (self.counts == 0 || body.contains("...")) {
            Kind::Pass
        } else if self.fails || is_dots(body) && body.contains(['F', 'E']) && body.contains("..") && !self.warns {
            Kind::Failure
        } else if self.warns || body.starts_with(['⚠']) || starts(&["w: ", "W: ", "##[warning]"]) {
            Kind::Warning
        } else if self.counts > 0 || self.outcome || self.exits {
            Kind::Summary
        } else if is_diagnostic(body) {
            Kind::Failure
        } else if self.suspect {
            Kind::Suspect
        } else if self.first == Some(Word::Activity) || is_dots(body) || is_chatter(body) {
            Kind::Progress
        } else {
            Kind::Plain
        }
    }
}

struct Token<'a> {
    raw: &'a str,
    /// Without the punctuation around it, and without a value or code attached (`errors=2`, `error[E0308]`).
    text: &'a str,
    after: &'a str,
    word: Word,
}

impl<'a> Token<'a> {
    fn read(raw: &'a str) -> Self {
        let bytes = raw.as_bytes();
        let start = bytes.iter().position(u8::is_ascii_alphanumeric).unwrap_or(bytes.len());
        let end = bytes.iter().rposition(u8::is_ascii_alphanumeric).map_or(start, |last| last + 1);
        let end = bytes[start..end].iter().position(|byte| matches!(byte, b'=' | b'[')).map_or(end, |at| start + at);
        let text = &raw[start..end];
        // Flags, quoted words and file names are not what the tool itself says.
        let is_named = start > 0 && matches!(bytes[start - 1], b'-' | b'\'' | b'"' | b'`' | b'/' | b'_' | b'$');
        let word = if is_named { Word::Unknown } else { look_up(text) };
        Self { raw, text, after: &raw[end..], word }
    }

    fn number(&self) -> Option<bool> {
        if let Word::Number(nonzero) = self.word { Some(nonzero) } else { None }
    }

    fn value(&self) -> Option<bool> {
        Token::read(self.after.strip_prefix('=')?).number()
    }

    /// Whether this ends in a line or column number, as the place before a diagnostic's level does.
    fn is_position(&self) -> bool {
        self.raw.contains(':') && self.text.ends_with(|c: char| c.is_ascii_digit())
    }
}

fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(5) ^ value).wrapping_mul(0x517c_c1b7_2722_0a95)
}

fn is_next(body: &str) -> bool {
    ["$ ", "##[group]", "##[section]", "::group::", "Post job ", "Step "].iter().any(|prefix| body.starts_with(prefix))
        || body.starts_with('[') && body.contains("] RUN ")
}

fn is_frame(body: &str) -> bool {
    match body.split_once(' ') {
        Some(("at", rest)) => rest.contains(['(', ':']),
        Some(("File", rest)) => rest.starts_with('"'),
        Some(("from" | "#", rest)) => rest.contains(":in "),
        Some((place, rest)) => place.ends_with(":in") && rest.ends_with('\'') && !rest.contains("': "),
        None => false,
    }
}

/// Whether the line starts `path.ext:12:` or `path.ext(12,5):`. Many compilers and linters name no level.
fn is_diagnostic(body: &str) -> bool {
    let token = body.split(' ').next().unwrap_or_default();
    // The search starts after a drive letter.
    let split = token.bytes().skip(2).position(|byte| matches!(byte, b':' | b'('));
    split.is_some_and(|at| {
        let (path, position) = token.split_at(at + 2);
        let has_extension = path.rsplit_once('.').is_some_and(|(_, end)| end.starts_with(char::is_alphabetic));
        has_extension && position[1..].starts_with(|c: char| c.is_ascii_digit()) && position[1..].contains(':')
    })
}

/// A row with one character a test, perhaps after a file name.
pub(super) fn is_dots(body: &str) -> bool {
    let is_row = |token: &str| token.contains('.') && token.bytes().all(|byte| b".sSxXFE*I".contains(&byte));
    let mut tokens = body.split_ascii_whitespace();
    tokens.next().is_some_and(|first| first.len() > 3 && is_row(first))
        || body.ends_with("%]") && tokens.next().is_some_and(is_row)
}

/// Meters, an image's layers, and the bookkeeping of make and CI systems.
pub(super) fn is_chatter(body: &str) -> bool {
    ["travis_", "[command]", "##[endgroup", "section_", "Get:", "sha256:", "---> ", "Removing intermediate"]
        .iter()
        .any(|prefix| body.starts_with(prefix))
        || body.starts_with("make") && body.contains("ing directory")
        || body.starts_with(['━', '█'])
        || body.contains("B/s")
        || body
            .split_once(": ")
            .is_some_and(|(layer, _)| layer.len() == 12 && layer.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
