//! `trommel attach` and `trommel detach`. The test sends the requests that a harness with those settings would.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::home::{
    CLAUDE, CODEX, OPENCODE, PI_EXTENSION, PI_MODELS, output, path, read, said, snapshot, trommel, write,
};
use crate::support::{Message, Proxy, Setup, Upstream};

const KEY: &str = "sk-planted0Key0That0Stays0Put";

fn json_in(setup: &Setup, file: &str) -> Value {
    serde_json::from_str(&read(setup, file)).unwrap()
}

fn toml_in(setup: &Setup, file: &str) -> Value {
    json!(read(setup, file).parse::<toml::Table>().unwrap())
}

/// The path at which a request for `base` arrives at `upstream`.
#[track_caller]
fn arrival(proxy: &Proxy, base: &Value, upstream: &Upstream) -> String {
    let path = base.as_str().unwrap().strip_prefix(&format!("http://{}", proxy.address)).unwrap();
    assert_eq!(proxy.call(&Message::post(&format!("{path}/call"), "{}").with("x-api-key", KEY)).status(), 200);
    let received = upstream.take_one();
    assert_eq!(received.header("x-api-key"), Some(KEY));
    received.path().to_owned()
}

/// Why a request for `base` with this header is refused. `None` if it arrives at `upstream`.
#[track_caller]
fn refusal_of(proxy: &Proxy, base: &Value, upstream: &Upstream, (header, key): (&str, &str)) -> Option<String> {
    let path = base.as_str().unwrap().strip_prefix(&format!("http://{}", proxy.address)).unwrap();
    let response = proxy.call(&Message::post(&format!("{path}/call"), "{}").with(header, key));
    assert_eq!(upstream.take().len(), usize::from(response.status() == 200));
    (response.status() != 200).then(|| response.json()["error"]["message"].as_str().unwrap().to_owned())
}

/// Has the names that `attach` made for vendors' hosts lead to the stand-in.
fn stand_in_for_vendors(proxy: &Proxy) {
    let saved = read(proxy, "data/saved.toml");
    let vendors = regex::Regex::new("https://[a-z.]+").unwrap();
    write(proxy, "data/saved.toml", vendors.replace_all(&saved, proxy.upstream.url()));
}

#[test]
fn each_harness_keeps_its_own_upstream_and_is_restored_without_a_server_or_settings() {
    let proxy = Proxy::start();
    let [claude, codex, opencode, pi] = [(); 4].map(|()| Upstream::start());
    let status_line = json!({"type": "command", "command": "mine"});
    let env = json!({"ANTHROPIC_BASE_URL": claude.url() + "/team", "ANTHROPIC_AUTH_TOKEN": KEY});
    write(&proxy, CLAUDE, json!({"statusLine": status_line, "env": env}));
    let provider = format!("[model_providers.work]\nname = 'Work'\nbase_url = '{}/v1' # ours\n", codex.url());
    write(&proxy, CODEX, format!("model_provider = 'work'\n\n{provider}experimental_bearer_token = '{KEY}'"));
    write(&proxy, OPENCODE, json!({"provider": {"a.b": {"options": {"baseURL": opencode.url(), "apiKey": KEY}}}}));
    write(&proxy, PI_MODELS, json!({"providers": {"own": {"baseUrl": pi.url() + "/v1", "apiKey": KEY}}}));
    let before = snapshot(&proxy);

    for name in ["claude-code", "Codex", "opencode", "pi"] {
        assert!(trommel(&proxy, &format!("attach {name}"), 0).contains(": attached to"));
    }
    let settings = json_in(&proxy, CLAUDE);
    assert_eq!(arrival(&proxy, &settings["env"]["ANTHROPIC_BASE_URL"], &claude), "/team/call");
    assert_eq!((&settings["statusLine"], &settings["env"]["ENABLE_TOOL_SEARCH"]), (&status_line, &Value::Null));
    let settings = toml_in(&proxy, CODEX);
    assert_eq!(arrival(&proxy, &settings["model_providers"]["work"]["base_url"], &codex), "/v1/call");
    assert_eq!(settings["model_provider"], "work");
    assert_eq!(settings["model_providers"]["work"]["supports_websockets"], false);
    assert_eq!(
        arrival(&proxy, &json_in(&proxy, OPENCODE)["provider"]["a.b"]["options"]["baseURL"], &opencode),
        "/call"
    );
    let extension = read(&proxy, PI_EXTENSION);
    let route = extension.split_once(&format!("\"{}\":\"", pi.url())).unwrap().1.split('"').next().unwrap();
    assert_eq!(arrival(&proxy, &route.into(), &pi), "/call");
    assert!(proxy.upstream.take().is_empty());

    let attached = snapshot(&proxy);
    for (file, text) in attached.iter().filter(|(file, _)| !before.contains_key(*file)) {
        assert!(!text.as_deref().unwrap_or_default().contains("planted"), "{file:?} holds the key");
    }
    for name in ["claude", "codex", "opencode", "pi"] {
        assert!(trommel(&proxy, &format!("attach {name}"), 0).contains("already attached"));
    }
    assert_eq!(snapshot(&proxy), attached);

    let setup = proxy.kill();
    fs::remove_dir_all(&setup.data_dir).unwrap();
    write(&setup, "data/trommel.toml", "not = [toml");
    assert_eq!(trommel(&setup, "detach codex", 0).lines().count(), 1);
    assert!(read(&setup, CLAUDE).contains("/via/"));
    assert!(trommel(&setup, "detach", 0).contains("Codex: not attached"));
    assert_eq!(snapshot(&setup), before);
}

#[test]
fn files_and_folders_that_attach_made_go_again() {
    let proxy = Setup::new().env("ANTHROPIC_API_KEY", KEY).start();
    for name in ["claude", "codex", "opencode", "pi"] {
        trommel(&proxy, &format!("attach {name}"), 0);
    }
    // Without this, Claude Code loads every tool at once.
    assert_eq!(json_in(&proxy, CLAUDE)["env"]["ENABLE_TOOL_SEARCH"], "true");
    // Under another provider id, Codex would hide earlier threads.
    let codex = toml_in(&proxy, CODEX);
    assert!(codex["model_provider"].is_null() && codex["openai_base_url"].is_string());

    let attached = snapshot(&proxy);
    trommel(&proxy, "attach claude", 0);
    assert_eq!(snapshot(&proxy), attached);
    trommel(&proxy, "detach", 0);
    assert_eq!(snapshot(&proxy), [].into());
}

#[test]
fn files_as_people_save_them_come_back_byte_for_byte() {
    let proxy = Proxy::start();
    let json = [
        "",
        "{}",
        "\u{feff}{\r\n\t\"env\": {\"A\": \"é\"}\r\n}\r\n",
        "// mine\n{\"model\":\"opus\",\"env\":{ },}",
        "{\"env\": {\"ANTHROPIC_BASE_URL\": \"http:\\/\\/127.0.0.1:9\\/\" /* gateway */}}\n\n",
    ];
    let toml = [
        "",
        "# only a comment",
        "\u{feff}model = 'a'\r\n\n[tui]\r\nx = 1",
        "openai_base_url   =   '''http://127.0.0.1:9/v1'''   # gateway\n",
        "model_provider = 'p'\nmodel_providers = { p = { base_url = 'http://127.0.0.1:9' } }\n",
        "model_provider = 'p'\nmodel_providers.p.base_url = 'http://127.0.0.1:9'\nmodel = 'a'\nmodel_providers.p.name = 'P'\n",
    ];
    for (name, file, texts) in [("claude", CLAUDE, &json[..]), ("codex", CODEX, &toml[..])] {
        for text in texts {
            write(&proxy, file, text);
            trommel(&proxy, &format!("attach {name}"), 0);
            assert!(read(&proxy, file).contains("/via/"), "{text}");
            trommel(&proxy, "detach", 0);
            assert_eq!(read(&proxy, file), *text);
        }
    }
}

#[test]
fn a_link_stays_a_link_and_permissions_stay() {
    let proxy = Proxy::start();
    write(&proxy, "dotfiles/claude.json", "{}\n");
    let target = path(&proxy, "dotfiles/claude.json");
    fs::set_permissions(&target, fs::Permissions::from_mode(0o640)).unwrap();
    fs::create_dir(path(&proxy, "elsewhere")).unwrap();
    symlink(&target, path(&proxy, "elsewhere/settings.json")).unwrap();
    for (verb, is_attached) in [("attach", true), ("detach", false)] {
        output(proxy.command(&[verb, "claude"]).env("CLAUDE_CONFIG_DIR", path(&proxy, "elsewhere")), 0);
        assert_eq!(read(&proxy, "dotfiles/claude.json").contains("/via/"), is_attached);
        assert!(path(&proxy, "elsewhere/settings.json").is_symlink());
        assert_eq!(target.metadata().unwrap().permissions().mode() & 0o777, 0o640);
    }
}

#[test]
fn later_edits_are_kept() {
    let proxy = Proxy::start();
    write(&proxy, CODEX, "model = 'a'\r\n");
    trommel(&proxy, "attach claude", 0);
    trommel(&proxy, "attach codex", 0);
    let mut settings = json_in(&proxy, CLAUDE);
    settings["model"] = "opus".into();
    settings["env"]["ENABLE_TOOL_SEARCH"] = "auto".into();
    write(&proxy, CLAUDE, format!("{settings:#}"));
    let edited = read(&proxy, CODEX).replace("openai_base_url", "# my note\r\nopenai_base_url") + "[tui]\r\nx = 1\r\n";
    write(&proxy, CODEX, &edited);
    assert!(trommel(&proxy, "attach codex", 0).contains("already attached"));
    assert_eq!(read(&proxy, CODEX), edited);

    trommel(&proxy, "detach", 0);
    assert_eq!(json_in(&proxy, CLAUDE), json!({"env": {"ENABLE_TOOL_SEARCH": "auto"}, "model": "opus"}));
    assert_eq!(read(&proxy, CODEX), "model = 'a'\r\n# my note\r\n[tui]\r\nx = 1\r\n");
}

#[test]
fn a_new_upstream_or_a_moved_server_is_taken_up_by_attaching_again() {
    let (proxy, gateway) = (Proxy::start(), Upstream::start());
    trommel(&proxy, "attach claude", 0);
    let mut settings = json_in(&proxy, CLAUDE);
    settings["env"]["ANTHROPIC_BASE_URL"] = gateway.url().into();
    write(&proxy, CLAUDE, settings);
    assert!(trommel(&proxy, "attach claude", 0).contains(&format!("go on to {}", gateway.url())));
    assert!(!read(&proxy, CLAUDE).contains("ENABLE_TOOL_SEARCH"));

    let proxy = proxy.restart();
    trommel(&proxy, "attach claude", 0);
    assert_eq!(arrival(&proxy, &json_in(&proxy, CLAUDE)["env"]["ANTHROPIC_BASE_URL"], &gateway), "/call");
    trommel(&proxy, "detach", 0);
    assert_eq!(json_in(&proxy, CLAUDE), json!({"env": {"ANTHROPIC_BASE_URL": gateway.url()}}));
}

#[test]
fn the_shells_gateway_is_kept_and_a_projects_is_not_taken() {
    let (proxy, gateway) = (Proxy::start(), Upstream::start());
    write(&proxy, "project/.claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:9"}}));
    let mut command = proxy.command(&["attach", "claude"]);
    command.current_dir(path(&proxy, "project")).env("ANTHROPIC_BASE_URL", gateway.url()).env("ANTHROPIC_API_KEY", KEY);
    assert!(output(command.env("https_proxy", "http://127.0.0.1:9"), 1).contains("add 127.0.0.1 to NO_PROXY"));
    output(command.env("NO_PROXY", "corp.test, 127.0.0.1"), 0);
    assert_eq!(arrival(&proxy, &json_in(&proxy, CLAUDE)["env"]["ANTHROPIC_BASE_URL"], &gateway), "/call");
}

#[test]
fn a_name_that_means_another_upstream_to_the_server_is_not_used() {
    let (proxy, gateway) = (Proxy::start(), Upstream::start());
    let mut command = proxy.command(&["attach", "claude"]);
    command.env("ANTHROPIC_API_KEY", KEY);
    output(command.env("ANTHROPIC_BASE_URL", gateway.url()).env("TROMMEL_UPSTREAMS__OPENAI", gateway.url()), 0);
    assert_eq!(arrival(&proxy, &json_in(&proxy, CLAUDE)["env"]["ANTHROPIC_BASE_URL"], &gateway), "/call");
    assert!(proxy.upstream.take().is_empty());
}

#[test]
fn a_cloud_is_attached_or_refused_as_in_a_run() {
    let (proxy, bedrock) = (Proxy::start(), Upstream::start());
    let mut command = proxy.command(&["attach", "claude"]);
    command.env("CLAUDE_CODE_USE_BEDROCK", "1").env("ANTHROPIC_BEDROCK_BASE_URL", bedrock.url());
    assert!(output(&mut command, 1).contains("SigV4"));
    output(command.env("AWS_BEARER_TOKEN_BEDROCK", KEY), 0);
    assert_eq!(arrival(&proxy, &json_in(&proxy, CLAUDE)["env"]["ANTHROPIC_BEDROCK_BASE_URL"], &bedrock), "/call");
    assert!(!read(&proxy, CLAUDE).contains(KEY));
}

#[test]
fn a_refusal_names_its_cause_and_changes_nothing() {
    let proxy = Proxy::start();
    write(&proxy, CLAUDE, format!("{{\"env\": {{\"K\": \"{KEY}\" \"B\": 1}}}}"));
    write(&proxy, CODEX, format!("openai_base_url = 'http://{}/via/openai/v1'", proxy.address));
    write(&proxy, PI_EXTENSION, "// mine");
    let inline = json!({"provider": {"p": {"options": {"baseURL": proxy.upstream.url(), "apiKey": KEY}}}});
    let before = snapshot(&proxy);
    for (name, cause) in [
        ("claude", "settings.json"),
        ("codex", "already leads to a trommel"),
        ("opencode", "the variable OPENCODE_CONFIG_CONTENT, which outranks"),
        ("pi", "did not write this file"),
    ] {
        let said = output(proxy.command(&["attach", name]).env("OPENCODE_CONFIG_CONTENT", inline.to_string()), 1);
        assert!(said.contains(cause) && !said.contains(KEY), "{said}");
    }
    assert!(trommel(&proxy, "attach qwen", 2).contains("claude, codex, opencode, pi"));
    assert!(trommel(&proxy, "detach codex", 0).contains("config.toml still leads to a trommel"));
    let setup = proxy.kill();
    assert!(trommel(&setup, "attach opencode", 1).contains("trommel is not running"));
    assert_eq!(snapshot(&setup), before);
}

#[test]
fn a_damaged_file_holds_up_only_its_own_harness_until_it_is_mended() {
    let proxy = Proxy::start();
    trommel(&proxy, "attach claude", 0);
    trommel(&proxy, "attach codex", 0);
    let attached = read(&proxy, CLAUDE);
    write(&proxy, CLAUDE, format!("{attached},"));
    assert!(trommel(&proxy, "detach", 1).contains("cannot detach Claude Code"));
    assert!(!path(&proxy, CODEX).exists());
    write(&proxy, CLAUDE, attached);
    trommel(&proxy, "detach", 0);
    assert_eq!(snapshot(&proxy), [].into());
}

#[test]
fn a_later_gateways_key_does_not_leave_for_the_vendor() {
    let proxy = Proxy::start();
    write(&proxy, OPENCODE, json!({"provider": {"openai": {}}}));
    for name in ["claude", "codex", "opencode"] {
        output(proxy.command(&["attach", name]).env("OPENAI_API_KEY", "sk-known"), 0);
    }
    stand_in_for_vendors(&proxy);
    for (base, own) in [
        (&json_in(&proxy, CLAUDE)["env"]["ANTHROPIC_BASE_URL"], ["sk-ant-api03-new", "sk-ant-oat01-login"]),
        (&toml_in(&proxy, CODEX)["openai_base_url"], ["sk-proj-new", "sk-known"]),
        (&json_in(&proxy, OPENCODE)["provider"]["openai"]["options"]["baseURL"], ["sk-proj-new", "sk-known"]),
    ] {
        let send = |key| refusal_of(&proxy, base, &proxy.upstream, ("authorization", &format!("Bearer {key}")));
        assert_eq!(own.map(send), [None, None]);
        for key in ["sk-1234", "sk-Zx0_9aB-cD1eF2gH3iJ4kL", "eyJhbGciOi.e30.c2ln", "sk-or-v1-0"] {
            assert!(send(key).is_some_and(|why| why.contains("trommel attach") && !why.contains(key)), "{key}");
        }
    }
}

#[test]
fn a_gateway_from_the_shell_gets_only_that_shells_keys_until_the_agent_is_attached_again() {
    let (proxy, old, new) = (Proxy::start(), Upstream::start(), Upstream::start());
    let own = json!({"options": {"baseURL": "{env:ANTHROPIC_BASE_URL}", "apiKey": "{env:ANTHROPIC_AUTH_TOKEN}"}});
    write(&proxy, OPENCODE, json!({"provider": {"own": own}}));
    let before = snapshot(&proxy);
    for (name, file, pointer) in
        [("claude", CLAUDE, "/env/ANTHROPIC_BASE_URL"), ("opencode", OPENCODE, "/provider/own/options/baseURL")]
    {
        let in_shell = |arguments: &[&str], gateway: &Upstream, key: &str, code| {
            let mut command = proxy.command(arguments);
            command.env("ANTHROPIC_CUSTOM_HEADERS", format!("x-team: a\nx-litellm-api-key: Bearer {key}"));
            output(command.env("ANTHROPIC_BASE_URL", gateway.url()).env("ANTHROPIC_AUTH_TOKEN", key), code)
        };
        let send = |gateway, key| refusal_of(&proxy, json_in(&proxy, file).pointer(pointer).unwrap(), gateway, key);
        assert!(in_shell(&["attach", name], &old, "sk-old", 0).contains("only this shell's key"));
        assert!(!read(&proxy, file).contains("sk-old"));
        assert_eq!(send(&old, ("authorization", "Bearer sk-old")), None);
        for key in [("authorization", "Bearer sk-new"), ("x-litellm-api-key", "new"), ("x-api-key", "sk-ant-oat01-0")] {
            assert!(send(&old, key).is_some(), "{key:?}");
        }
        assert!(in_shell(&["doctor"], &old, "sk-new", 0).contains("would not be sent"));
        assert!(in_shell(&["doctor"], &new, "sk-new", 1).contains("ANTHROPIC_BASE_URL is ignored"));
        old.take();

        trommel(&proxy, &format!("attach {name}"), 1);
        in_shell(&["attach", name], &new, "sk-new", 0);
        assert_eq!(send(&new, ("authorization", "Bearer sk-new")), None);
        assert!(send(&new, ("authorization", "Bearer sk-old")).is_some() && old.take().is_empty());
        trommel(&proxy, "detach", 0);
        assert_eq!(snapshot(&proxy), before);
    }

    write(&proxy, CLAUDE, json!({"apiKeyHelper": "new-key"}));
    let said = output(proxy.command(&["attach", "claude"]).env("ANTHROPIC_BASE_URL", old.url()), 1);
    assert!(said.contains("in the file that has apiKeyHelper"), "{said}");
}

#[test]
fn a_provider_that_is_not_in_use_stays_attached() {
    let (proxy, other) = (Proxy::start(), Upstream::start());
    let providers = format!("[model_providers]\na.base_url = '{}'\nb.base_url = '{}'", proxy.upstream_url, other.url());
    write(&proxy, CODEX, format!("model_provider = 'a'\n{providers}"));
    trommel(&proxy, "attach codex", 0);
    write(&proxy, CODEX, read(&proxy, CODEX).replace("'a'", "'b'"));
    trommel(&proxy, "attach codex", 0);
    for (id, upstream) in [("a", &proxy.upstream), ("b", &other)] {
        assert_eq!(arrival(&proxy, &toml_in(&proxy, CODEX)["model_providers"][id]["base_url"], upstream), "/call");
    }
}

#[test]
fn commands_at_once_take_turns() {
    let proxy = Proxy::start();
    write(&proxy, CLAUDE, "{\"model\": \"opus\"}\n");
    let before = snapshot(&proxy);
    for commands in [["attach claude"; 3], ["attach codex"; 3], ["attach claude", "detach", "attach claude"]].repeat(3)
    {
        let start = |line: &str| {
            let mut command = proxy.command(&Vec::from_iter(line.split(' ')));
            command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
        };
        for process in commands.map(start) {
            said(process.wait_with_output().unwrap(), 0);
        }
        trommel(&proxy, "detach", 0);
        assert_eq!(snapshot(&proxy), before);
    }
}

#[test]
fn of_two_keys_or_files_the_one_that_counts_is_edited_or_the_cause_is_named() {
    let proxy = Proxy::start();
    let (dead, url) = ("http://127.0.0.1:9", &proxy.upstream_url);
    let (base, provider) = ("ANTHROPIC_BASE_URL", |url| json!({"p": {"options": {"baseURL": url}}}));
    write(&proxy, OPENCODE, json!({"provider": provider(dead)}));
    for (name, file, pointer, text) in [
        (
            "claude",
            CLAUDE,
            "/env/ANTHROPIC_BASE_URL",
            format!(r#"{{"env": {{"A": "1"}}, "env": {{"{base}": "{url}"}}}}"#),
        ),
        (
            "claude",
            CLAUDE,
            "/env/ANTHROPIC_BASE_URL",
            format!(r#"{{"env": {{"{base}": "{dead}", "{base}": "{url}"}}}}"#),
        ),
        (
            "opencode",
            ".config/opencode/opencode.jsonc",
            "/provider/p/options/baseURL",
            format!(r#"{{"provider": {}, "provider": {}}}"#, provider(dead), provider(url)),
        ),
    ] {
        // Once the file is edited, it is restored key by key.
        for later in ["", "\n"] {
            write(&proxy, file, &text);
            trommel(&proxy, &format!("attach {name}"), 0);
            assert_eq!(arrival(&proxy, json_in(&proxy, file).pointer(pointer).unwrap(), &proxy.upstream), "/call");
            write(&proxy, file, read(&proxy, file) + later);
            trommel(&proxy, "detach", 0);
            let squeezed = |text: &str| text.replace(char::is_whitespace, "");
            assert_eq!(squeezed(&read(&proxy, file)), squeezed(&text));
        }
    }
    write(&proxy, CODEX, "model = 'a'\nmodel = 'b'");
    let said = trommel(&proxy, "attach codex", 1);
    assert!(said.contains("config.toml") && said.contains("duplicate key"), "{said}");
}

#[test]
fn claude_code_is_not_made_to_send_a_checksum_and_no_policy_is_lost_silently() {
    let proxy = Proxy::start();
    write(&proxy, ".claude/remote-settings.json", "{}");
    assert!(trommel(&proxy, "attach claude", 0).contains("does not fetch the settings and limits"));
    assert!(!read(&proxy, CLAUDE).contains("FIRST_PARTY") && !read(&proxy, CLAUDE).contains("ATTRIBUTION"));
    trommel(&proxy, "detach", 0);

    write(&proxy, ".claude/remote-settings.json", json!({"permissions": {"deny": ["Bash(curl *)"]}}));
    assert!(trommel(&proxy, "attach claude", 1).contains("your organisation gives Claude Code a policy"));
    assert!(!path(&proxy, CLAUDE).exists());
    write(&proxy, CLAUDE, json!({"env": {"_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1"}}));
    assert!(trommel(&proxy, "attach claude", 0).contains("checksum"));
}

#[test]
fn an_attachment_of_the_last_release_is_detached_or_upgraded() {
    let proxy = Proxy::start();
    let env = json!({
        "ANTHROPIC_BASE_URL": format!("http://{}/via/api-anthropic-com-0", proxy.address),
        "CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1",
        "ENABLE_TOOL_SEARCH": "true",
        "_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL": "1",
    });
    let edit = |(name, new)| json!({"key": ["env", name], "old": null, "new": new, "tables": 0});
    let edits = Vec::from_iter(env.as_object().unwrap().iter().map(edit));
    let record =
        json!({"file": "settings.json", "server": proxy.address, "folders": 0, "edits": edits, "layout": null});
    for is_upgraded in [false, true] {
        write(&proxy, CLAUDE, json!({"model": "opus", "env": env}));
        write(&proxy, ".claude/trommel-attached.json", &record);
        assert!(trommel(&proxy, "doctor", 1).contains("an earlier version attached Claude Code"));
        if is_upgraded {
            assert!(trommel(&proxy, "attach claude", 0).contains("does not fetch the settings"));
            let settings = read(&proxy, CLAUDE);
            assert!(
                settings.contains("~anthropic")
                    && settings.contains("TOOL_SEARCH")
                    && !settings.contains("FIRST_PARTY")
            );
            stand_in_for_vendors(&proxy);
            assert!(!trommel(&proxy, "doctor", 0).contains("an earlier version"));
        }
        trommel(&proxy, "detach", 0);
        assert_eq!(json_in(&proxy, CLAUDE), json!({"model": "opus"}));
    }
}

#[test]
fn deepseek_harness_and_opencode_are_attached_together_given_tools_checked_and_restored() {
    const PATCH: &str = ".dsh/cordis.patch.yml";
    let (proxy, gateway) = (Proxy::start(), Upstream::start());
    write(&proxy, OPENCODE, json!({"provider": {"own": {"options": {"baseURL": gateway.url()}}}}));
    let entry = format!("- id: llm-deepseek\r\n  config:\r\n    baseURL: '{}/anthropic'", gateway.url());
    write(&proxy, ".dsh/profiles/web/cordis.patch.yml", &entry);
    for own in [None, Some("# Mine\n[]\n"), Some(&entry)] {
        own.map(|own| write(&proxy, PATCH, own));
        let before = snapshot(&proxy);
        let said = output(proxy.command(&["attach", "dsh", "opencode"]).env("OPENAI_API_KEY", KEY), 0);
        assert_eq!(said.matches(": attached to").count(), 2, "{said}");
        assert_eq!(json_in(&proxy, OPENCODE)["provider"]["openai"], Value::Null);
        let script = read(&proxy, ".dsh/trommel-proxy.js");
        let route = script.split_once(&format!("\"{}\":\"", gateway.url())).unwrap().1.split('"').next().unwrap();
        assert_eq!(arrival(&proxy, &route.into(), &gateway), "/call");
        assert!(trommel(&proxy, "attach dsh", 0).contains("already attached"));
        let said = trommel(&proxy, "doctor", 0);
        assert!(said.lines().any(|line| line.starts_with("ok") && line.contains("DeepSeek Harness")), "{said}");
        gateway.take();

        trommel(&proxy, "setup dsh", 0);
        let patch = read(&proxy, PATCH);
        assert!(patch.contains("./trommel-proxy.js") && patch.contains("dsh-mcp-client") && !patch.contains("\n[]"));
        assert!(trommel(&proxy, "setup dsh", 0).contains("already registered"));
        trommel(&proxy, "detach", 0);
        trommel(&proxy, "setup dsh --remove", 0);
        assert_eq!(snapshot(&proxy), before);
    }
    trommel(&proxy, "attach dsh", 0);
    write(&proxy, PATCH, "[]");
    assert!(trommel(&proxy, "doctor", 1).contains("does not load trommel-proxy.js"));

    trommel(&proxy, "setup opencode", 0);
    assert_eq!(json_in(&proxy, OPENCODE)["mcp"]["trommel"]["command"][1], "mcp");
    trommel(&proxy, "setup opencode --remove", 0);
    assert_eq!(json_in(&proxy, OPENCODE)["mcp"]["trommel"], Value::Null);
}

#[test]
fn a_teams_server_gets_the_token_from_files_that_only_its_owner_reads() {
    let (setup, gateway) = (Setup::new(), Upstream::start());
    let team = Setup::new().env("TROMMEL_UPSTREAMS__WORK", gateway.url()).env("TROMMEL_ACCESS__PROTECT_PROXY", true);
    let team =
        team.env("TROMMEL_ACCESS__TRUST_LOOPBACK", false).env("TROMMEL_ACCESS__ADMIN_TOKEN", "the-admins").start();
    let token = regex::Regex::new("trommel_[0-9a-f]+")
        .unwrap()
        .find(&trommel(&team, "user add ada", 0))
        .unwrap()
        .as_str()
        .to_owned();
    let url = gateway.url() + "/v1";
    write(&setup, CLAUDE, json!({"env": {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_CUSTOM_HEADERS": "x-own: 1"}}));
    write(&setup, CODEX, format!("model_provider = 'work'\n[model_providers.work]\nbase_url = '{url}'\n"));
    write(&setup, OPENCODE, json!({"provider": {"own": {"options": {"baseURL": url}}}}));
    write(&setup, ".dsh/cordis.patch.yml", format!("- {{id: llm-deepseek, config: {{baseURL: {url}}}}}\n"));
    let (before, server) = (snapshot(&setup), format!("http://{}", team.address));
    let attach = |token: &str, more: &[&str], code| {
        let arguments = [&["attach", "claude", "codex", "opencode", "dsh", "--server", &server], more].concat();
        output(setup.command(&arguments).env("TROMMEL_TOKEN", token), code)
    };
    assert!(attach("", &[], 1).contains("asks for a token"));
    assert!(attach("wrong", &[], 1).contains("does not know the token"));
    assert!(attach(&token, &[], 1).contains("give the name with --via"));
    assert!(attach(&token, &["--via", "wrok"], 1).contains("has no upstream named wrok"));
    assert_eq!(snapshot(&setup), before);

    assert!(!attach(&token, &["--via", "work"], 0).contains(&token));
    for (file, _) in snapshot(&setup).iter().filter(|(_, text)| text.as_ref().is_some_and(|text| text.contains(&token)))
    {
        assert_eq!(fs::metadata(file).unwrap().permissions().mode() & 0o077, 0, "{file:?}");
    }
    assert_eq!(
        json_in(&setup, CLAUDE)["env"]["ANTHROPIC_CUSTOM_HEADERS"],
        format!("x-own: 1\nx-trommel-token: {token}")
    );
    assert_eq!(toml_in(&setup, CODEX)["model_providers"]["work"]["http_headers"]["x-trommel-token"], token);
    assert!(read(&setup, ".dsh/trommel-proxy.js").contains(&token));
    let options = &json_in(&setup, OPENCODE)["provider"]["own"]["options"];
    let path = options["baseURL"].as_str().unwrap().strip_prefix(&server).unwrap();
    let request = Message::post(&format!("{path}/call"), "{}");
    assert_eq!(
        team.call(&request.with("x-trommel-token", options["headers"]["x-trommel-token"].as_str().unwrap())).status(),
        200
    );
    assert_eq!(gateway.take_one().path(), "/v1/call");
    assert_eq!(attach(&token, &["--via", "work"], 0).matches("already attached").count(), 4);
    assert_eq!(trommel(&setup, "doctor", 0).matches(&format!("attached to {server}")).count(), 4);
    trommel(&setup, "detach", 0);
    assert_eq!(snapshot(&setup), before);
}
