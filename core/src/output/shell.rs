//! Tells from a shell command what kind of output it prints.

use super::pipelines::{Stage, pipelines};
use super::run::Run;
use super::subjects::Subjects;
use super::{Kind, Tools, Work};

/// A search with this much context around each hit is a way of reading the file.
const READING_CONTEXT: usize = 8;
/// Words that stand before the program that does the work.
const PREFIXES: [&str; 15] =
    ["sudo", "time", "env", "command", "timeout", "nice", "do", "then", "else", "if", "while", "!", "{", "}", "xargs"];

/// What a command prints.
pub struct Printed {
    /// The kind of each pipeline that prints.
    pub parts: Vec<Kind>,
    pub files: Vec<String>,
    pub work: Work,
    pub subjects: Subjects,
    pub sought: Option<Vec<String>>,
}

pub fn classify(command: &str, tools: &Tools) -> Printed {
    let mut printed = Printed {
        parts: Vec::new(),
        files: Vec::new(),
        work: Work::Build,
        subjects: Subjects::default(),
        sought: None,
    };
    for stages in pipelines(command) {
        match pipeline_kind(&stages, tools, &mut printed.files) {
            Some(Kind::Run) => {
                let run = Run::of(&stages[0], tools);
                let (asks, work) = (run.asks(), run.work());
                // `mvn install dependency:tree` is a log and an answer in one.
                printed.parts.extend((!asks || run.has_building_goal()).then_some(Kind::Run));
                printed.parts.extend(asks.then_some(Kind::Query));
                printed.work = printed.work.min(if asks { Work::Other } else { work });
                run.subjects().for_each(|subject| printed.subjects.add(subject));
            }
            Some(kind) => {
                printed.parts.push(kind);
                printed.work = Work::Other;
            }
            None => {}
        }
        for stage in &stages {
            let Some(program) = stage.iter().position(|word| tools.programs.search.has(word)) else { continue };
            let operands = stage[program + 1..].iter().filter(|word| !word.starts_with('-') && !excludes(stage));
            let words = operands.flat_map(|operand| operand.split(|c: char| !c.is_alphabetic() && c.is_ascii()));
            printed.sought.get_or_insert_default().extend(words.filter(|word| word.len() > 1).map(str::to_lowercase));
        }
    }
    if printed.parts.is_empty() {
        printed.work = Work::Other;
    }
    printed
}

/// Whether a search leaves out what it finds.
fn excludes(words: &[String]) -> bool {
    words.iter().any(|word| ["-v", "-vE", "-Ev"].contains(&word.as_str()))
}

fn pipeline_kind(stages: &[Stage], tools: &Tools, files: &mut Vec<String>) -> Option<Kind> {
    if stages.last()?.iter().any(|word| word == ">") {
        return None;
    }
    let mut kind = stage_kind(&stages[0], tools, files);
    for stage in &stages[1..] {
        let next = stage_kind(stage, tools, &mut Vec::new());
        let takes_files = stage.first().is_some_and(|word| word == "xargs");
        // A filter leaves the kind as it is, except that it makes a search of a read, and a report of a log.
        let reports = kind == Some(Kind::Run) && next == Some(Kind::Query);
        if takes_files || reports || (kind >= Some(Kind::Read) && next == Some(Kind::Search)) {
            kind = next;
        }
    }
    kind
}

pub(super) fn is_prefix(word: &str) -> bool {
    PREFIXES.contains(&word) || word.contains('=') || word.starts_with(|c: char| c == '-' || c.is_ascii_digit())
}

fn stage_kind(stage: &[String], tools: &Tools, files: &mut Vec<String>) -> Option<Kind> {
    let start = match stage.iter().rposition(|word| word == "-exec") {
        Some(exec) => exec + 1,
        None => stage.iter().position(|word| !is_prefix(word) && word != "{}")?,
    };
    let (program, arguments) = stage[start..].split_first()?;
    let program = program.rsplit(['/', '\\']).next()?;
    let has_flag = |flags: &[&str]| arguments.iter().any(|word| flags.contains(&word.as_str()));
    let operands: Vec<&str> = (0..arguments.len())
        .filter(|&at| {
            !arguments[at].starts_with('-') && (at == 0 || !["-C", "-c"].contains(&arguments[at - 1].as_str()))
        })
        .map(|at| arguments[at].as_str())
        .collect();
    let spellings: Vec<String> =
        (0..=operands.len().min(2)).map(|count| [&[program], &operands[..count]].concat().join(" ")).collect();
    let programs = &tools.programs;

    if programs.quiet.has(program) || ["for", "done", "fi", "[["].contains(&program) {
        None
    } else if spellings.iter().any(|name| programs.read.has(name))
        || (program == "git" && has_flag(&["-p", "--patch", "-L"]))
    {
        files.extend(operands.iter().filter(|word| is_file_name(word)).map(|word| word.to_string()));
        // Any word but a count may be a file or a pattern of files, and one that is not bulk data protects them all.
        let words = operands.iter().filter(|word| is_file_name(word) || word.starts_with(char::is_alphabetic));
        Some(Kind::of_files(&words.map(|word| word.to_string()).collect::<Vec<_>>(), tools))
    } else if program == "rg" && has_flag(&["--files"]) || spellings.iter().any(|name| programs.list.has(name)) {
        Some(Kind::Listing)
    } else if spellings.iter().any(|name| programs.search.has(name)) {
        // Leaving out comments or blank lines is a way of reading, and in a pipeline a mere filter.
        if excludes(arguments) && !has_flag(&["-r", "-R"]) {
            let named: Vec<_> = operands.iter().skip(1).map(|word| word.to_string()).collect();
            return (!named.is_empty()).then(|| Kind::of_files(&named, tools));
        }
        let matches_all = operands.first().is_some_and(|pattern| matches_every_line(pattern));
        Some(if matches_all || has_wide_context(arguments) { Kind::Read } else { Kind::Search })
    } else if programs.query.matches(program, arguments) {
        Some(Kind::Query)
    } else {
        // `ssh host cat a.rs`, `docker exec box sed …` and `bash -c '…'` read through another program.
        let inner: Vec<_> = arguments.iter().flat_map(|word| word.split_whitespace().take(8)).collect();
        let reads = inner.iter().position(|word| ["cat", "sed", "nl", "head"].contains(word));
        let named = reads.and_then(|at| inner[at..].iter().find(|word| is_file_name(word)));
        Some(named.map_or(Kind::Run, |file| Kind::of_files(&[file.to_string()], tools)))
    }
}

pub fn matches_every_line(pattern: &str) -> bool {
    ["", "^", ".", ".*", "$"].contains(&pattern)
}

pub fn is_reading_context(lines: usize) -> bool {
    lines >= READING_CONTEXT
}

fn has_wide_context(arguments: &[String]) -> bool {
    arguments.iter().enumerate().any(|(at, word)| {
        let flag = word.trim_end_matches(|c: char| c.is_ascii_digit());
        let lines = if flag.len() < word.len() {
            &word[flag.len()..]
        } else {
            arguments.get(at + 1).map_or("", String::as_str)
        };
        let is_context = flag.starts_with('-') && (flag.ends_with(['A', 'B', 'C']) || flag.contains("context"));
        is_context && lines.parse().is_ok_and(is_reading_context)
    })
}

pub fn is_file_name(word: &str) -> bool {
    let is_extension = |end: &str| end.starts_with(char::is_alphabetic) && end.chars().all(char::is_alphanumeric);
    word.rsplit_once('.').is_some_and(|(_, end)| is_extension(end))
        || (word.ends_with("file") && word.contains(char::is_uppercase))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn commands_are_told_apart() {
        let cases = [
            ("wc -l a.rs && sed -n 1,80p b.rs", Kind::Read),
            ("cd 'my dir' && git -C x diff HEAD~1 -- src | head -200", Kind::Read),
            ("for f in a b; do echo \"== $f\"; nl -ba $f; done", Kind::Read),
            ("find . -name '*.rs' -exec cat {} \\;", Kind::Read),
            ("ls *.md | xargs -I {} cat {}", Kind::Read),
            ("docker exec box cat /app/main.py", Kind::Read),
            ("bash -lc 'sed -n 1,9p x.go'", Kind::Read),
            ("grep -nA40 'fn main' src/main.rs", Kind::Read),
            ("grep -n '' a.c", Kind::Read),
            ("git log -p -3", Kind::Read),
            ("cat Pipfile Pipfile.lock", Kind::Read),
            ("cat docs/* Cargo.lock", Kind::Read),
            ("grep -v '^#' nginx.conf", Kind::Read),
            ("cat README.md | grep -v '^$'", Kind::Read),
            ("jq . package.json", Kind::Read),
            ("docker exec box cat Dockerfile", Kind::Read),
            ("cat .claude/rules/style.md", Kind::Lasting),
            ("cat .agents/skills/x/SKILL.md; ls", Kind::Lasting),
            ("cat a.py | grep -n 'x | y; cat z'", Kind::Search),
            ("find . -name '*.py' | xargs grep -n foo 2>/dev/null | head", Kind::Search),
            ("rg --files src | sort", Kind::Listing),
            ("git -C x log --oneline -60", Kind::Query),
            ("make -n install", Kind::Query),
            ("pip install --dry-run flask", Kind::Query),
            ("go test -v ./... | sort -k4", Kind::Query),
            ("head -50 prices.csv", Kind::Query),
            ("make -Bn all", Kind::Query),
            ("./mvnw -q -pl core dependency:tree -Dverbose", Kind::Query),
            ("./gradlew :app:dependencies --configuration testRuntimeClasspath", Kind::Query),
            ("python -m pip show pytest", Kind::Query),
            ("npx eslint --print-config a.js", Kind::Query),
            ("bazel query //...", Kind::Query),
            ("pytest -k search", Kind::Run),
            ("cargo test tree", Kind::Run),
            ("./gradlew :search:test --info", Kind::Run),
            ("apt-get install tree", Kind::Run),
            ("gh run view 7 --log-failed", Kind::Run),
            ("pytest -n 4", Kind::Run),
            ("tail -n 500 build.log", Kind::Run),
            ("RUST_LOG=1 timeout 60 cargo test 2>&1 | tail -40", Kind::Run),
            ("cat > t.py << 'EOF'\ncat = 1\nhead a.py\nEOF\npython t.py", Kind::Run),
            ("echo $(cat a.txt | wc -l)", Kind::Run),
        ];
        for (command, kind) in cases {
            assert_eq!(
                classify(command, Tools::built_in()).parts.into_iter().max().unwrap_or(Kind::Run),
                kind,
                "{command}"
            );
        }
    }

    proptest! {
        #![proptest_config(crate::seeded(500))]

        #[test]
        fn a_read_at_the_start_protects_whatever_follows(rest in r#"(cat|[ |&;()<>$"'\\#\né]|-exec|xargs|a\.b){0,20}"#) {
            let kind = classify(&format!("cat a.rs; {rest}"), Tools::built_in()).parts[0];
            prop_assert_eq!(kind, Kind::Read);
        }
    }
}
