//! Tells a project's own stack frames from a library's. A project can live in any folder, so a frame is its own unless
//! it lies where only a runtime or a package manager puts code.

use std::sync::LazyLock;

use foldhash::HashSet;
use regex::Regex;

use super::line::{Kind, Line};
use crate::text::start_of;

struct Patterns {
    runtime: Regex,
    /// Captures the name of the package.
    installed: Regex,
    /// Frames of the JVM and .NET name no folder. Captures the framework's namespace.
    framework: Regex,
    test_class: Regex,
    location: Regex,
}

static PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let pattern = |source: &str| Regex::new(source).expect("a valid pattern");
    Patterns {
        runtime: pattern(
            r"(?x) [(\ ]node:[a-z_] | [(\ ]internal/(modules/(cjs|esm)/|process/(task_q|next_t)|main/run_|bootstrap/node|timers\.js)
            | <frozen\  | <internal: | /rustc/[0-9a-f]{8} | /lib(64)?/(python[23]\.[0-9]|ruby/([0-9]|stdlib)) | /go/src/(runtime|testing)/
            | \((<anonymous>|native)\)$ | ^at\ (java|javax|jdk|sun|com\.sun|System)\.",
        ),
        installed: pattern(
            r"(?:node_modules|(?:site|dist)-packages|\.cargo[/\\]registry|/pkg/mod)[/\\]([^/\\]+)|/gems/([^/]+)-[0-9][^/]*/",
        ),
        framework: pattern(
            r"(?x) ^at\ (?:app//)? ( junit | scala | kotlin | Microsoft | Xunit | NUnit | worker\.org\.gradle
            | org\.(?:junit|testng|gradle|apache\.maven|springframework|mockito|scalatest) )\.",
        ),
        test_class: pattern(r"[a-z0-9](Tests?|IT)[.$][^.(]*\("),
        location: pattern(r#"[A-Za-z_0-9]\.[a-z][a-z+]{0,5}("?,? line |:line |:|\()[0-9]"#),
    }
});

/// The packages that a log shows to be the project itself, although they look like dependencies.
#[derive(Clone)]
pub(super) struct Project {
    packages: HashSet<String>,
    /// Without one own frame, the code at fault is among the packages.
    has_own_frames: bool,
}

impl Project {
    pub fn of(lines: &[Line]) -> Self {
        let frames: HashSet<_> = lines.iter().filter(|line| line.kind == Kind::Frame).map(place).collect();
        let mut project = Self { packages: HashSet::default(), has_own_frames: frames.is_empty() };
        for frame in frames {
            let (folders, package) = package(frame).unwrap_or((frame, ""));
            let is_own = package.is_empty() && !PATTERNS.runtime.is_match(frame);
            project.has_own_frames |= is_own && PATTERNS.location.is_match(frame);
            // tox and the like install a project under its own folder before they test it.
            if let Some((folders, _)) = folders.rsplit_once(['/', '\\']).filter(|_| is_own || !package.is_empty()) {
                let folders = folders.split(['/', '\\', '"', '(', ' ']).filter(|folder| !folder.is_empty());
                project.packages.extend(folders.map(spelling));
            } else if folders.is_empty() && PATTERNS.test_class.is_match(frame) {
                project.packages.insert(spelling(package));
            }
        }
        project
    }

    pub fn owns(&self, line: &Line) -> bool {
        match package(place(line)) {
            Some((_, package)) => !self.has_own_frames || self.packages.contains(&spelling(package)),
            None => !PATTERNS.runtime.is_match(place(line)),
        }
    }

    /// Whether a line names a file of the project, and a line in it.
    pub fn is_located_by(&self, line: &Line) -> bool {
        PATTERNS.location.is_match(place(line)) && self.owns(line)
    }
}

fn place<'a>(line: &Line<'a>) -> &'a str {
    start_of(line.body, 400)
}

/// The folders above the package in which a frame lies, and the package's name.
fn package(frame: &str) -> Option<(&str, &str)> {
    if let Some(found) = PATTERNS.framework.captures(frame) {
        return Some(("", found.get(1)?.as_str()));
    }
    let found = PATTERNS.installed.captures(frame)?;
    Some((&frame[..found.get(0)?.start()], found.get(1).or(found.get(2))?.as_str()))
}

fn spelling(name: &str) -> String {
    name.to_lowercase().replace('-', "_")
}
