//! Settings as people type them, and what they are told when one is wrong.

use serde_json::json;

use crate::admin::{KEY, is_cut, save, setting};
use crate::research_web::{QUESTION, reply, research, setup};
use crate::support::harness::dsh;
use crate::support::home::{printed, refusal, write};
use crate::support::{Conversation, Format, Message, Proxy, Setup};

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
    for (file, text, cause) in [
        ("trommel.toml", "[limits]\nbody_mib = 70000", "limits.body_mib has a bad value: the number is too large"),
        ("trommel.toml", "[limits]\nbody_mib = 99999999999999999999999", "line 2"),
        ("trommel.toml", "[modes]\ndefault = 'sometimes'", "`observe`"),
        ("trommel.toml", "[judge]\napi_key = ['hidden']", "judge.api_key has a bad value: expected text"),
        ("trommel.toml", "[judge]\ndeadline_ms = 'hidden'", "judge.deadline_ms has a bad value: expected a whole"),
        ("models.toml", "[[model]]\nname = 'a'\nmatches = 'a'\ninput = 'cheap'", "input"),
        ("tools.toml", "tools = 1", "tools"),
        ("saved.toml", "conversations = 1", "expected"),
    ] {
        let complaint = with_file(file, text).refusal();
        assert!(complaint.contains(file) && complaint.contains(cause) && !complaint.contains("hidden"), "{complaint}");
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
    for text in ["network.https_proxy = 'ftp://a'", "judge.type = 'system-one'", "access.user_header = 'x-user'"] {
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
fn a_value_that_can_never_work_is_refused_but_saved_settings_that_hold_one_still_open() {
    let useless = [
        ("judge.deadline_ms", json!(0)),
        ("research.judge_deadline_ms", json!(0)),
        ("research.fetch_seconds", json!(0)),
        ("judge.model", json!(" ")),
    ];
    let saved: String =
        useless.iter().map(|(key, value)| format!("'{key}' = '{}'\n", value.as_str().unwrap_or("0"))).collect();
    let proxy = with_file("saved.toml", &format!("[settings]\n{saved}'forgetting.keep_turns' = '9'")).start();
    assert_eq!(setting(&proxy, "forgetting.keep_turns")["value"], 9);
    for (key, value) in useless {
        let response = save(&proxy, json!({key: value}));
        assert!(response.status() == 400 && response.text().contains(key), "{}", response.text());
        assert_eq!(setting(&proxy, key)["source"], "the default");
        let complaint = with_file("trommel.toml", &format!("{key} = {value}")).refusal();
        assert!(complaint.contains(&format!("trommel.toml: {key} has a bad value")), "{complaint}");
    }
}

#[test]
fn a_smaller_size_forces_no_cut_that_does_not_pay() {
    for always in [false, true] {
        let proxy = Setup::new().env("TROMMEL_ADMISSION__ALWAYS_CUT", always).start();
        assert_eq!(is_cut(&proxy, &mut Conversation::new(Format::Chat), 1), always);
    }
}

/// Makes a running server load its saved settings again, as any save does.
fn save_by_hand(setup: &Setup, settings: &str) {
    write(setup, "data/saved.toml", format!("[settings]\n{settings}\n"));
}

#[test]
fn equal_tokens_are_refused_by_a_command_and_a_reload_as_by_a_start() {
    let tokens = |admin: &str| format!("'access.user_token' = 'shared'\n'access.admin_token' = '{admin}'");
    let proxy = with_file("trommel.toml", &tokens("boss")).start();
    let statuses = || {
        let request = |token| Message::get("/admin/api/settings").with("authorization", format!("Bearer {token}"));
        ["shared", "boss"].map(|token| proxy.call(&request(token)).status())
    };
    write(&proxy, "data/trommel.toml", tokens("shared"));
    assert!(refusal(&proxy, &["mode", "default", "off"]).contains("the two access tokens are the same"));
    assert_eq!(statuses(), [401, 200]);
    save_by_hand(&proxy, "'modes.default' = 'off'");
    assert_eq!(statuses(), [401, 200]);
    save_by_hand(&proxy, &tokens("shared"));
    assert_eq!(statuses(), [401, 200]);
    assert!(proxy.log().contains("the two access tokens are the same"));
    assert!(proxy.kill().refusal().contains("the two access tokens are the same"));
}

#[test]
fn an_edit_to_a_file_waits_for_a_restart_as_a_whole_and_holds_up_no_mode() {
    let proxy = Proxy::start();
    let edit = "access.gateway_token = 'gate'\naccess.user_header = 'x-user'\nforgetting.keep_turns = 9";
    write(&proxy, "data/trommel.toml", edit);
    write(&proxy, "data/.env", "TROMMEL_LIMITS__BODY_MIB=1");
    let said = printed(&proxy, &["mode", "tool.admission", "off"]);
    assert!(said.contains("is off") && said.contains("trommel.toml has changed"), "{said}");
    assert!(!is_cut(&proxy, &mut Conversation::new(Format::Chat), 1));

    let in_force = |proxy: &Proxy| {
        let tools = crate::mcp::modern("tools/list", json!({})).with("x-trommel-token", "gate");
        let named = Conversation::new(Format::Chat).request().with("x-user", "ada");
        [
            proxy.call(&tools).status() == 200,
            proxy.forward(&named).header("x-user").is_none(),
            setting(proxy, "forgetting.keep_turns")["value"] == 9,
            setting(proxy, "limits.body_mib")["value"] == 1,
        ]
    };
    assert_eq!(in_force(&proxy), [false; 4]);
    assert_eq!(in_force(&proxy.restart()), [true; 4]);
}

#[test]
fn saved_settings_that_need_a_restart_are_refused_whole_and_once() {
    let proxy = Proxy::start();
    let edits = [
        "'access.gateway_token' = 'gate'\n'access.user_header' = 'x-user'",
        "'access.trust_loopback' = true",
        "'store.archive_days' = 1",
        "'network.no_proxy' = 'a.test'",
        "'limits.in_flight_mib' = 9",
        "'keep_warm.memory_mib' = 99",
        "'judge.model_dir' = 'elsewhere'",
        "'log.level' = 'debug'",
    ];
    for (done, edit) in edits.into_iter().enumerate() {
        save_by_hand(&proxy, &format!("'modes.default' = 'off'\n{edit}"));
        assert!(is_cut(&proxy, &mut Conversation::new(Format::Chat), done), "{edit}");
        assert_eq!(proxy.metric("trommel_faults_total", &["settings"]), done as f64 + 1.0, "{edit}");
    }
    let said = refusal(&proxy, &["mode", "tool.admission", "off"]);
    assert!(said.contains("keeps its earlier settings: saved.toml changes log.level"), "{said}");
    save_by_hand(&proxy, "");
    assert_eq!(printed(&proxy, &["mode", "tool.admission", "off"]), "tool.admission is off\n");
}

#[test]
fn the_mode_command_says_when_a_servers_variable_outranks_it() {
    for (name, subject) in [("KEEP_WARM", "cache.keep-warm"), ("TEST_LOG", "test-log"), ("DEFAULT", "default")] {
        let variable = format!("TROMMEL_MODES__{name}");
        // The command's shell has neither the variable nor the server's token.
        let proxy = Setup::new().env(&variable, "active").env("TROMMEL_ACCESS__ADMIN_TOKEN", "boss").start();
        let mut shell = Setup::new();
        shell.data_dir = proxy.data_dir.clone();
        let said = refusal(&shell, &["mode", subject, "off"]);
        let names = [&variable, &proxy.address.to_string(), "active"];
        assert!(names.iter().all(|name| said.contains(name)) && !said.contains("is off"), "{said}");
        if subject != "default" {
            assert!(
                printed(&shell, &["mode", "default", "off"]).contains(&format!("active, which comes from {variable}"))
            );
        }
        assert!(!printed(&shell, &["mode", subject, "active"]).contains("server"));
        let _stopped = proxy.kill();
        assert!(printed(&shell, &["mode", subject, "off"]).contains("is off"));
    }

    let (setup, mut shell) = (Setup::new().env("TROMMEL_MODES__KEEP_WARM", "active"), Setup::new());
    shell.data_dir = setup.data_dir.clone();
    let session = dsh(&setup, &setup.upstream);
    assert!(refusal(&shell, &["mode", "cache.keep-warm", "off"]).contains("TROMMEL_MODES__KEEP_WARM"));
    session.end(0);
}
