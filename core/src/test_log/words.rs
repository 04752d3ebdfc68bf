//! The vocabulary that runners and build tools share.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Word {
    Pass,
    Fail,
    /// Often part of a failure's message, but common in harmless lines too.
    Trouble,
    Warning,
    /// What totals count.
    Unit,
    /// Says, as a line's first word, that work is under way.
    Activity,
    Exit,
    /// Belongs to a closing verdict, or to a note that the output is incomplete.
    Outcome,
    Number(bool),
    Unknown,
}

/// Looks up a token that has lost its surrounding punctuation. Paths and identifiers match nothing, so
/// `test_error_path` and `quick-error` raise no alarm.
pub(super) fn look_up(word: &str) -> Word {
    let bytes = word.as_bytes();
    if bytes.first().is_some_and(u8::is_ascii_digit) {
        let is_count = bytes.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'/' | b','));
        return if is_count { Word::Number(word != "0") } else { Word::Unknown };
    }
    let mut buffer = [0; 12];
    let Some(lower) = buffer.get_mut(..bytes.len()) else { return Word::Unknown };
    lower.copy_from_slice(bytes);
    lower.make_ascii_lowercase();
    match &*lower {
        b"ok" | b"pass" | b"passed" | b"passing" | b"passes" | b"skip" | b"skipped" | b"ignored" | b"xfail"
        | b"xpass" | b"pending" | b"success" => Word::Pass,
        b"fail" | b"fails" | b"failed" | b"failing" | b"failure" | b"failures" | b"error" | b"errors" | b"errored"
        | b"err" | b"fatal" | b"panic" | b"panicked" | b"traceback" | b"exception" | b"assertion" | b"abort"
        | b"aborted" | b"aborting" | b"crash" | b"crashed" | b"segmentation" | b"segfault" | b"sigsegv"
        | b"sigabrt" | b"killed" | b"critical" | b"severe" | b"uncaught" | b"unhandled" | b"problem" | b"problems"
        | b"offenses" => Word::Fail,
        b"cannot" | b"can't" | b"couldn't" | b"unable" | b"undefined" | b"unresolved" | b"unexpected" | b"expected"
        | b"invalid" | b"missing" | b"denied" | b"refused" | b"timeout" | b"timed" | b"exceeded" | b"mismatch"
        | b"conflict" | b"broken" | b"illegal" | b"terminated" | b"canceled" | b"cancelled" | b"forbidden"
        | b"unmet" | b"violation" | b"differ" | b"differs" | b"incompatible" | b"unrecognized" | b"deadlock" => {
            Word::Trouble
        }
        b"warning" | b"warnings" | b"warn" | b"deprecated" | b"deprecation" => Word::Warning,
        b"test" | b"tests" | b"example" | b"examples" | b"specs" | b"suites" | b"assertions" | b"runs" | b"total"
        | b"scenarios" | b"checks" | b"tasks" | b"packages" | b"issues" | b"newly" | b"succeeded" => Word::Unit,
        b"compiling" | b"compiled" | b"building" | b"linking" | b"downloading" | b"downloaded" | b"download"
        | b"installing" | b"collecting" | b"fetching" | b"resolving" | b"receiving" | b"unpacking" | b"preparing"
        | b"selecting" | b"setting" | b"processing" | b"checking" | b"copying" | b"creating" | b"generating"
        | b"extracting" | b"running" | b"starting" | b"start" | b"restoring" | b"updating" | b"adding" | b"using"
        | b"requirement" | b"get" | b"hit" | b"remote" | b"pulling" | b"reading" | b"writing" | b"scanning"
        | b"built" | b"task" | b"cc" | b"cxx" | b"gcc" | b"clang" | b"libtool" | b"cloning" | b"removing" | b"http"
        | b"verbose" => Word::Activity,
        b"exit" | b"exited" | b"exitcode" => Word::Exit,
        b"successful" | b"successfully" | b"truncated" | b"omitted" => Word::Outcome,
        _ => Word::Unknown,
    }
}

/// Failures that take more than one word to say.
pub(super) fn is_troubled_pair(first: &str, second: &str) -> bool {
    match second {
        "not" => ["could", "does", "did", "was"].iter().any(|verb| first.eq_ignore_ascii_case(verb)),
        "found" | "defined" | "match" | "allowed" | "permitted" => first == "not",
        "such" | "space" | "matching" | "rule" => first.eq_ignore_ascii_case("no"),
        "memory" => first == "of",
        _ => false,
    }
}
