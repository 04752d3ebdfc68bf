//! Settings as people type them, and what they are told when one is wrong.

use serde_json::{Value, json};

use crate::admin::{KEY, is_cut, save, setting};
use crate::research_web::{QUESTION, reply, research, setup};
use crate::support::{Conversation, Format, Proxy, Setup};

fn with_file(name: &str, text: &str) -> Setup {
    let setup = Setup::as_shipped();
    std::fs::create_dir(&setup.data_dir).unwrap();
    std::fs::write(setup.data_dir.join(name), text).unwrap();
    setup
}

#[track_caller]
fn assert_plain(message: &str) {
    let jargon = "f32 f64 u8 u16 u32 u64 i64 i128 usize struct enum variant sequence map boolean string";
    let mut words = message.split(|letter: char| !letter.is_alphanumeric());
    assert!(!words.any(|word| jargon.split(' ').any(|term| term == word)), "{message}");
}

#[test]
fn no_value_of_any_setting_gets_an_error_in_rusts_words() {
    let proxy = Setup::as_shipped().start();
    // The others are set by the tests' own variables, which override a file.
    for setting in proxy.admin("settings").as_array().unwrap().iter().filter(|own| own["source"] == "the default") {
        let key = setting["key"].as_str().unwrap();
        let wrong = if setting["value"].is_string() || setting["secret"] == true { "7" } else { "[[]]" };
        let complaint = with_file("trommel.toml", &format!("{key} = {wrong}")).command(&["status"]).output().unwrap();
        let complaint = String::from_utf8(complaint.stderr).unwrap();
        assert!(complaint.contains("trommel.toml") && complaint.contains(key), "{key}: {complaint}");
        assert_plain(&complaint);
        if setting["editable"] == true && setting["value"].is_number() {
            for typed in ["many", "-1", "", "1,5", "99999999999999999999999"] {
                let response = save(&proxy, json!({key: typed}));
                assert!(response.status() == 400 && response.text().contains(key), "{key} = {typed}");
                assert!(!response.text().contains("saved.toml"), "{}", response.text());
                assert_plain(response.text());
            }
        }
    }
    for (file, text) in [
        ("trommel.toml", "[limits]\nbody_mib = 9223372036854775808"),
        ("trommel.toml", "[limits]\nbody_mib = 99999999999999999999999"),
        ("trommel.toml", "[modes]\ndefault = 'sometimes'"),
        ("models.toml", "[[model]]\nname = 'a'\nmatches = 'a'\ninput = 'cheap'"),
        ("tools.toml", "tools = 1"),
        ("saved.toml", "conversations = 1"),
    ] {
        assert_plain(&with_file(file, text).refusal());
    }
}

#[test]
fn an_error_names_the_place_where_the_value_was_set() {
    for (name, value) in
        [("TROMMEL_RESEARCH__THRESHOLD", "2"), ("trommel_limits__body_mib", "-1"), ("https_proxy", "ftp://a")]
    {
        let complaint = Setup::new().env(name, value).refusal();
        assert!(complaint.contains(name), "{complaint}");
        assert_plain(&complaint);
    }
    for text in ["network.https_proxy = 'ftp://a'", "judge.type = 'system-one'", "access.trust_loopback = false"] {
        let complaint = with_file("trommel.toml", text).refusal();
        assert!(!["HTTPS_PROXY", "TYPESAFE_", "TROMMEL_"].iter().any(|name| complaint.contains(name)), "{complaint}");
    }

    let proxy = setup("brave", &[]).start();
    save(&proxy, json!({"research.brave_api_key": KEY}));
    proxy.upstream.reply(reply(401, json!({})));
    proxy.upstream.reply(reply(429, json!({})).with("retry-after", 1_419_704));
    for words in ["research.brave_api_key comes from saved.toml", "try again in 17 days"] {
        let error = research(&proxy, QUESTION)["error"].to_string();
        assert!(error.contains(words) && !error.contains("BRAVE_"), "{error}");
    }
}

#[test]
fn a_list_means_the_same_however_it_is_typed() {
    let proxy = Proxy::start();
    let ways = [
        r#""bash", "Read""#,
        "bash,Read",
        "bash Read",
        "'bash'; 'Read',",
        "[bash, Read]",
        "“bash”, “Read”",
        r#"["bash", "Read"]"#,
    ];
    for (seed, typed) in ways.into_iter().enumerate() {
        save(&proxy, json!({"admission.exempt_tools": typed}));
        assert_eq!(setting(&proxy, "admission.exempt_tools")["value"], json!(["bash", "Read"]), "{typed}");
        assert!(!is_cut(&proxy, &mut Conversation::new(Format::Chat), seed));
    }
    let proxy = proxy.kill().env("TROMMEL_ADMISSION__EXEMPT_TOOLS", r#""a", "b""#).start();
    assert_eq!(setting(&proxy, "admission.exempt_tools")["value"], json!(["a", "b"]));
}

#[test]
fn a_value_that_can_never_work_is_not_saved_but_a_file_that_has_one_still_loads() {
    let useless = [
        ("judge.deadline_ms", json!(0)),
        ("research.judge_deadline_ms", json!(0)),
        ("research.fetch_seconds", json!(0)),
        ("judge.model", json!(" ")),
    ];
    let text: String = useless.iter().map(|(key, value)| format!("{key} = {value}\n")).collect();
    let (fresh, old) = (Proxy::start(), with_file("trommel.toml", &text).start());
    for (key, value) in useless {
        let response = save(&fresh, json!({key: value}));
        assert!(response.status() == 400 && response.text().contains(key), "{}", response.text());
        assert!(old.log().contains(key) && setting(&old, key)["warning"].is_string(), "{}", old.log());
    }
    assert_eq!(save(&old, json!({"judge.deadline_ms": 900})).status(), 200);
    assert_eq!(setting(&old, "judge.deadline_ms")["warning"], Value::Null);
}
