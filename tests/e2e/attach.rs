//! `trommel attach` and `trommel detach`. The test sends the requests that a harness with those settings would.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use serde_json::{Value, json};

use crate::support::home::{
    CLAUDE, CODEX, OPENCODE, PI_EXTENSION, PI_MODELS, output, path, read, snapshot, trommel, write,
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
    // Without these, Claude Code loads every tool at once, shrinks its window and misses the organisation's policy.
    let env = json_in(&proxy, CLAUDE)["env"].take();
    assert_eq!(
        (&env["ENABLE_TOOL_SEARCH"], &env["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"]),
        (&json!("true"), &json!("1"))
    );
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
    assert!(!read(&proxy, CLAUDE).contains("FIRST_PARTY"));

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
    command.current_dir(path(&proxy, "project")).env("ANTHROPIC_BASE_URL", gateway.url());
    assert!(output(command.env("https_proxy", "http://127.0.0.1:9"), 0).contains("add 127.0.0.1 to NO_PROXY"));
    assert_eq!(arrival(&proxy, &json_in(&proxy, CLAUDE)["env"]["ANTHROPIC_BASE_URL"], &gateway), "/call");
}

#[test]
fn a_name_that_means_another_upstream_to_the_server_is_not_used() {
    let (proxy, gateway) = (Proxy::start(), Upstream::start());
    let mut command = proxy.command(&["attach", "claude"]);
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
