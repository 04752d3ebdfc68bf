//! Takes credentials out of text before it leaves the machine.

use std::sync::LazyLock;

use regex::Regex;

use crate::secret::Secret;

pub const REDACTED: &str = "[redacted]";
/// Words in the names of variables and fields that hold a secret.
const SECRET_NAME: &str = "key|token|secret|passw|passphrase|_pass|pwd|credential|authorization|_auth|cookie|dsn";
/// A shorter value is no credential, and would match ordinary words.
const MIN_SECRET_BYTES: usize = 6;

/// Takes out what `redact_shapes` does, and any value under a name such as `password`.
pub fn redact(text: &str, known: &[Secret]) -> String {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!(
            r#"(?i-u:{SECRET_NAME})[A-Za-z0-9_.-]*\\?["']?[ \t]*(?:=>|:=|[=:])[ \t]*|--[a-z-]*(?:{SECRET_NAME})[a-z-]* "#
        );
        let pattern = format!(r#"({name})(?:\\?"[^"\n]+"|'[^'\n]+'|[^ \t\r\n]+)"#);
        Regex::new(&pattern).expect("a valid pattern")
    });
    NAMED.replace_all(&redact_shapes(text, known), format!("${{1}}{REDACTED}")).into_owned()
}

/// Takes out the `known` values and what looks like a credential. It spares an error such as `KeyError: port`.
pub fn redact_shapes(text: &str, known: &[Secret]) -> String {
    static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
        let shapes = [
            // A private key, also one whose start or end lies in another block.
            r"-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*?)(-----END [A-Z ]*-----|\z)",
            r"([A-Za-z0-9+/=]+\r?\n)+-----END [A-Z ]*PRIVATE KEY",
            r"(?m)(^|[ \t:])[A-Za-z0-9+/]{60,}={0,2}\r?$",
            r"(?-u:\b)(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi|tvly|gsk|xai|whsec|dop_v1)[-_][A-Za-z0-9_-]{16,}",
            r"(?-u:\b)((AKIA|ASIA)[A-Z0-9]{16}|AIza[A-Za-z0-9_-]{30,}|ya29\.[A-Za-z0-9_.-]{20,})",
            r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
            r"(?i-u:\b(bearer|basic)) [A-Za-z0-9_.+/=~-]{12,}",
            r"(?<user>://[^/ \n:@]*:)[^/ \n]+@",
        ];
        Regex::new(&shapes.join("|")).expect("valid patterns")
    });
    let values = known.iter().filter_map(Secret::get).filter(|value| value.len() >= MIN_SECRET_BYTES);
    let text = values
        .fold(text.to_owned(), |text, value| if text.contains(value) { text.replace(value, REDACTED) } else { text });
    SHAPES.replace_all(&text, format!("${{user}}{REDACTED}")).into_owned()
}

/// Whether a variable of this name holds a secret. `PWD` and `OLDPWD` hold the directory that is in every path.
pub fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    !["pwd", "oldpwd"].contains(&name.as_str()) && SECRET_NAME.split('|').any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_go_and_their_surroundings_stay() {
        let long = "Zq9".repeat(22);
        let cases = [
            (format!("token ghp_{long} end"), "token [redacted] end"),
            ("DB_PASSWORD=Zq9 next".into(), "DB_PASSWORD=[redacted] next"),
            (r#"{"apiKey": "Zq9 Zq9", "a": 1}"#.into(), r#"{"apiKey": [redacted], "a": 1}"#),
            ("DB_PASS=Zq9 next".into(), "DB_PASS=[redacted] next"),
            ("Authorization: Bearer Zq9Zq9Zq9Zq9".into(), "Authorization: [redacted]"),
            (
                "psql postgres://me:Zq9@db/app --password Zq9".into(),
                "psql postgres://me:[redacted]db/app --password [redacted]",
            ),
            (format!("a\n-----BEGIN RSA PRIVATE KEY-----\n{long}"), "a\n[redacted]"),
            (format!("{long}\nZq9=\n-----END PRIVATE KEY-----\nb"), "[redacted]-----\nb"),
            ("the value Zq9-known here".into(), "the value [redacted] here"),
            ("src/main.rs:12: let total = price * 2;".into(), "src/main.rs:12: let total = price * 2;"),
        ];
        for (text, expected) in cases {
            assert_eq!(redact(&text, &[Secret::new("Zq9-known")]), expected);
        }
    }
}
