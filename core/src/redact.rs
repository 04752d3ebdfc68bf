//! Takes credentials out of text: all that might be one before it leaves the machine, and real ones before it is shown.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use crate::secret::Secret;
use crate::text::start_of;

pub const REDACTED: &str = "[redacted]";
/// Words in the names of variables and fields that hold a secret.
const SECRET_NAME: &str = "key|token|secret|passw|passphrase|_pass|pwd|credential|authorization|_auth|cookie|dsn";
/// A shorter value is no credential, and would match ordinary words.
const MIN_SECRET_BYTES: usize = 6;
/// How much of a value tells whether it is code.
const JUDGED_BYTES: usize = 100;

static SHAPES: LazyLock<Regex> = LazyLock::new(|| {
    let shapes = [
        // A private key, also one whose start or end lies in another block.
        r"-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*?)(-----END [A-Z ]*-----|\z)",
        r"([A-Za-z0-9+/=]+\r?\n)+-----END [A-Z ]*PRIVATE KEY",
        r"(?m)(^|[ \t:])[A-Za-z0-9+/]{60,}={0,2}\r?$",
        r"(?-u:\b)(sk|pk|rk|gh[pousr]|github_pat|glpat|xox[a-z]|hf|npm|pypi|tvly|gsk|xai|whsec|dop_v1)[-_][A-Za-z0-9_-]{16,}",
        r"(?-u:\b)((AKIA|ASIA)[A-Z0-9]{16}|AIza[A-Za-z0-9_-]{30,}|ya29\.[A-Za-z0-9_.-]{20,})",
        r"trommel_[0-9a-f]{32}",
        r"eyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]*",
        r"(?i-u:\b(bearer|basic)) [A-Za-z0-9_.+/=~-]{12,}",
        r"(?<user>://[^/ \n:@]*:)[^/ \n]+@",
    ];
    Regex::new(&shapes.join("|")).expect("valid patterns")
});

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
    SHAPES.replace_all(&without(text, known), format!("${{user}}{REDACTED}")).into_owned()
}

fn without(text: &str, known: &[Secret]) -> String {
    let values = known.iter().filter_map(Secret::get).filter(|value| value.len() >= MIN_SECRET_BYTES);
    values.fold(text.to_owned(), |text, value| if text.contains(value) { text.replace(value, REDACTED) } else { text })
}

/// For text that its owner reads. Unlike `redact`, it spares code, words and digests, and each line keeps its number.
pub fn mask(text: &str, known: &[Secret]) -> String {
    mask_with(text, known, false)
}

/// For a person's own words, which are stored. It takes out what `mask` does, and also what is in doubt.
pub fn mask_words(text: &str, known: &[Secret]) -> String {
    mask_with(text, known, true)
}

fn mask_with(text: &str, known: &[Secret], is_wary: bool) -> String {
    static PHRASE: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"\A(?i-u:bearer|basic) [A-Z]?[a-z]{2,16}([-/][A-Z]?[a-z]{2,16})*\.*\z").expect("a valid pattern")
    });
    static NAME: LazyLock<Regex> = LazyLock::new(|| {
        let name = format!("[A-Za-z0-9_-]*(?i-u:{SECRET_NAME})[A-Za-z0-9_-]*");
        let pattern = format!(r#"(?:({name})\\?["']?[ \t]*(?:=>|:=|[=:])[ \t]*|(--{name}) )(?i-u:bearer |basic )?"#);
        Regex::new(&pattern).expect("a valid pattern")
    });
    static VALUE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"\A(?:\\?"[^"\n]+"|'[^'\n]+'|[^ \t\r\n]+)"#).expect("a valid pattern"));
    let text = without(text, known);
    let text = SHAPES.replace_all(&text, |found: &Captures| {
        let (all, user) = (&found[0], found.name("user").map_or("", |user| user.as_str()));
        let is_words = !all.bytes().skip(1).any(|byte| byte.is_ascii_digit() || byte.is_ascii_uppercase());
        let is_digest = all.trim_matches([' ', '\t', ':', '\r']).bytes().all(|byte| byte.is_ascii_hexdigit());
        if PHRASE.is_match(all) || (!is_wary && user.is_empty() && (is_words || is_digest)) {
            return all.to_owned();
        }
        format!("{user}{REDACTED}{}", "\n".repeat(all.matches('\n').count()))
    });
    let (mut masked, mut done) = (String::new(), 0);
    for found in NAME.captures_iter(&text) {
        let (lead, [name]) = found.extract();
        let start = found.get(0).map_or(0, |all| all.end());
        if start >= done
            && is_secret_value(name, lead, start_of(&text[start..], JUDGED_BYTES), is_wary)
            && let Some(value) = VALUE.find(&text[start..])
        {
            masked.extend([&text[done..start], REDACTED]);
            done = start + value.end();
        }
    }
    masked + &text[done..]
}

/// Whether `rest`, which follows `lead`, starts with a credential. `lead` is a name such as `key` and its sign.
fn is_secret_value(name: &str, lead: &str, rest: &str, is_wary: bool) -> bool {
    static PATTERNS: LazyLock<[Regex; 6]> = LazyLock::new(|| {
        [
            // Names that hold nothing else.
            concat!(
                r"(?i-u:passw(or)?d|passphrase|_pass|_pwd|secret|credentials?|authorization|_auth|cookie|dsn)$",
                r"|(?i-u:(api|access|auth|private|secret|session|refresh)[_-]?(key|token)|^--token)$",
            ),
            concat!(
                // A placeholder, nothing, or the end of the string that holds the name.
                r#"^(\\?["'])?(\$[{(A-Z_]|[{<\[]|\*\*\*|\s|$)|^(\\?["']){2}|^["'][),;]"#,
                // A comparison, a call, a member, a type or a constant.
                r"|^[=:&(]|^[A-Za-z_][A-Za-z_.:?]*[(\[<]|^([A-Za-z_]+(\??\.[A-Za-z_]+)+",
                r"|(?i-u:none|null|nil|undefined|true|false|str|string|bytes|bool|await|new|lambda))([\s,;)]|$)",
            ),
            r#"^(?:\\?["'])?([A-Za-z0-9+/_=-]{16,})"#,
            // Names under which any value may be one, and names that hold a secret's word by chance.
            r"(?i-u:passw|passphrase|_pass|pwd|secret)",
            r"(?i-u:(error|exception)$|key(board|word|map|frame|bind|press|down|up)|tokeni[sz]|monkey|hotkey)",
            // A count, or the next word of a sentence.
            r"^[=: \t]+\d[\d_,.]{0,6}[kKmM]?(?:[\s,.;)]|$)|^: +[A-Za-z][a-z]{0,11}(?:[\s,.;?!]|$)",
        ]
        .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let [certain, code, token, grave, innocent, plain] = &*PATTERNS;
    let after = rest.trim_start_matches(|letter: char| letter.is_ascii_alphabetic() || letter == '_');
    let word = &rest[..rest.len() - after.len()];
    let is_passed_on =
        (word == name && name.contains('_')) || (is_secret_name(word) && after.starts_with([',', ')', ';']));
    let is_variable = lead.ends_with("_KEY=") || lead.ends_with("_TOKEN=");
    let is_random = |token: &str| {
        let [digits, capitals, small] = [u8::is_ascii_digit, u8::is_ascii_uppercase, u8::is_ascii_lowercase]
            .map(|is| token.bytes().filter(is).count());
        (digits >= 3 && capitals + small > 0) || 4 * capitals.min(small) > token.len()
    };
    let is_code = code.is_match(rest) || is_passed_on;
    let is_likely =
        is_variable || certain.is_match(name) || token.captures(rest).is_some_and(|found| is_random(&found[1]));
    let is_doubtful = || {
        let is_plain = plain.is_match(&format!("{}{rest}", &lead[name.len()..]));
        !innocent.is_match(name) && (grave.is_match(name) || !(is_code || is_plain))
    };
    is_secret_name(name) && ((!is_code && is_likely) || (is_wary && is_doubtful()))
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

    #[test]
    fn masking_spares_what_is_no_secret() {
        let digest = format!("sha256: {}", "9f86d081".repeat(8));
        for text in [
            "rows.sort(key=lambda row: row.id)",
            "KeyError: 'port'",
            r#"{"key": "name", "max_tokens": 4096, "primary_key": true}"#,
            "token = lexer.next_token()",
            "connect(password=password, api_key=self.api_key)",
            "self.api_key = api_key",
            r#"input("Password: ")"#,
            "static final byte INT_KEY = 3;",
            "AUTHORIZATION: basic ***",
            "def login(password: str, secret=None):",
            "if password == other:",
            r#"API_KEY = os.environ["API_KEY"]"#,
            "export GITHUB_TOKEN=${TOKEN} PWD=/home/user1/checkouts/2024",
            r#"password = """#,
            "Password:\nnext line",
            "uses basic authentication and npm_package_config_port",
            &digest,
        ] {
            assert_eq!(mask(text, &[]), text);
        }
    }

    #[test]
    fn a_persons_words_stay_and_their_secrets_go() {
        for text in [
            "Add basic authentication",
            "Add Basic Authentication. Then bearer authorization",
            "Fix KeyError: discount",
            "Fix KeyError: 'discount_2' and TokenExpiredError: jwt",
            "Set max_tokens=4096, or --max-tokens 200k",
            "Change the cache key: it is stale",
            "Why is rows.sort(key=lambda row: row.id) slow with tokenizer=bert?",
        ] {
            assert_eq!(mask_words(text, &[]), text);
        }
        for (text, secret) in [
            ("Use token=abcdef", "abcdef"),
            ("The key: hunter2", "hunter2"),
            ("DB_PASSWORD_PROD=my.pet", "my.pet"),
            ("password: 1234", "1234"),
            ("Run it with --api-key abc123", "abc123"),
            ("Try sk-abcdefghijklmnopqrst", "abcdefgh"),
            ("Send Basic dXNlcjpodW50ZXIy", "dXNl"),
            ("Authorization: Bearer lettersonlytoken", "letters"),
            ("KeyError: Zq9Zq9Zq9Zq9Zq9Zq9", "Zq9"),
            ("Open pg://me:hunter@db", "hunter"),
        ] {
            assert!(!mask_words(text, &[]).contains(secret), "{text}");
        }
    }

    #[test]
    fn masking_hides_secrets_and_keeps_the_lines() {
        let long = "Zq9".repeat(22);
        let cases = [
            (format!("token ghp_{long} end"), "token [redacted] end"),
            ("DB_PASSWORD=hunter next".into(), "DB_PASSWORD=[redacted] next"),
            ("  password: hunter\n".into(), "  password: [redacted]\n"),
            ("STRIPE_KEY='a b'".into(), "STRIPE_KEY=[redacted]"),
            (r#"{"key":1,"apiKey":"Zq9 Zq9","a":1}"#.into(), r#"{"key":1,"apiKey":[redacted],"a":1}"#),
            ("token: ZqXwVuTsRpOnMlKj".into(), "token: [redacted]"),
            ("GET /?key=Zq9Zq9Zq9Zq9Zq9Zq9 200".into(), "GET /?key=[redacted] 200"),
            ("Authorization: Bearer lettersonlytoken".into(), "Authorization: Bearer [redacted]"),
            ("psql pg://me:hunter@db --password Zq9".into(), "psql pg://me:[redacted]db --password [redacted]"),
            (format!("-----BEGIN PRIVATE KEY-----\n{long}\n-----END PRIVATE KEY-----\nb"), "[redacted]\n\n\nb"),
            ("the value Zq9-known here".into(), "the value [redacted] here"),
        ];
        for (text, expected) in cases {
            assert_eq!(mask(&text, &[Secret::new("Zq9-known")]), expected);
        }
    }
}
