//! `trommel run` with a proxy of its own, and how each harness is redirected.

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::support::harness::{Session, command, command_with, dsh, post, status_of};
use crate::support::home::{read, write};
use crate::support::{Conversation, Format, Message, Setup, Upstream, Wire, markers, outputs};

fn refusal(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_exit_code_passes_through_and_one_line_says_why_nothing_was_saved() {
    let setup = Setup::new();
    let (code, said) = dsh(&setup, &setup.upstream).end(7);
    assert_eq!((code, said.lines().count()), (Some(7), 2));
    assert!(said.contains("admin page is http://127.0.0.1:"), "{said}");
    assert!(said.contains("nothing saved: no request arrived"), "{said}");
}

#[test]
fn the_harness_needs_no_token_where_other_local_callers_do() {
    let setup = Setup::new()
        .env("TROMMEL_ACCESS__TRUST_LOOPBACK", false)
        .env("TROMMEL_ACCESS__PROTECT_PROXY", true)
        .env("TROMMEL_ACCESS__ADMIN_TOKEN", "token-of-the-admin");
    let session = dsh(&setup, &setup.upstream);
    let base = session.values("DEEPSEEK_BASE_URL")[0];
    post(base, "/v1/messages", "{}", "key");
    let mut wire = Wire::new(TcpStream::connect(base.split('/').nth(2).unwrap()).unwrap());
    wire.send(&Message::get("/admin/api/status"));
    assert_eq!(wire.read().unwrap().status(), 401);
    session.end(0);
}

#[test]
fn sigterm_reaches_the_harness() {
    let setup = Setup::new();
    let mut session = dsh(&setup, &setup.upstream);
    let _open = session.process.stdin.take();
    Command::new("sh").args(["-c", &format!("kill -TERM {}", session.process.id())]).status().unwrap();
    assert_eq!(session.process.wait().unwrap().code(), Some(42));
}

#[test]
fn each_key_reaches_its_own_upstream_and_either_session_can_end_first() {
    let setup = Setup::new();
    let mut conversation = Conversation::new(Format::Messages);
    let body = conversation.shell("./report", &outputs::bulk(1)).body().to_string();
    for first in [0, 1] {
        let start = |key| {
            let upstream = Upstream::start();
            (dsh(&setup, &upstream), upstream, key)
        };
        let mut sessions = [start("one"), start("two")];
        sessions.rotate_left(first);
        for (session, upstream, key) in sessions {
            post(session.values("DEEPSEEK_BASE_URL")[0], "/v1/messages", &body, key);
            let received = upstream.take_one();
            assert_eq!(received.header("x-api-key"), Some(key));
            markers::id(&conversation.results_in(&received)[0]);
            let (_, said) = session.end(0);
            assert!(said.contains("net saving") && said.contains("in 1 request "), "{said}");
        }
    }
    assert!(setup.upstream.take().is_empty());
}

#[test]
fn codex_keeps_its_provider_id_and_a_hard_kill_leaves_its_settings_alone() {
    let setup = Setup::new();
    let text = format!("model_provider = 'work'\n[model_providers.work]\nbase_url = '{}/a/v1'", setup.upstream_url);
    let file = write(&setup, ".codex/config.toml", &text);
    let mut session = Session::start(&mut command(&setup, "codex", &["exec", "-c", "model=x", "task"]));
    let arguments = session.values("argument");
    assert_eq!(arguments[..3], ["exec", "-c", "model=x"]);
    assert!(!arguments.iter().any(|argument| argument.starts_with("model_provider=")));
    let base = arguments.iter().find_map(|argument| argument.strip_prefix("model_providers.work.base_url=")).unwrap();
    let secret = ("x-trommel-run", session.values("CODEX_TROMMEL_TOKEN")[0]);
    assert_eq!(status_of(base.trim_matches('"'), "/responses", "{}", secret), 200);
    assert_eq!(setup.upstream.take_one().path(), "/a/v1/responses");
    session.process.kill().unwrap();
    session.process.wait().unwrap();
    assert_eq!(fs::read_to_string(&file).unwrap(), text);
    assert_eq!(fs::read_dir(file.parent().unwrap()).unwrap().count(), 1);
}

#[test]
fn claude_code_keeps_tool_search_and_is_told_what_is_lost() {
    let setup = Setup::new().env("no_proxy", "corp.test");
    let session = Session::start(&mut command(&setup, "claude", &["--settings", r#"{"model": "opus"}"#]));
    let settings = session.settings();
    assert_eq!((session.values("argument").len(), &settings["model"]), (2, &json!("opus")));
    assert_eq!(settings["env"]["ENABLE_TOOL_SEARCH"], "true");
    assert!(settings["env"]["_CLAUDE_CODE_ASSUME_FIRST_PARTY_BASE_URL"].is_null());
    assert_eq!(session.values("NO_PROXY"), ["corp.test,127.0.0.1"]);
    let scratch = Path::new(session.values("argument")[1]).parent().unwrap().to_owned();
    assert_eq!(scratch.metadata().unwrap().permissions().mode() & 0o777, 0o700);
    let said = session.end(0).1;
    assert!(said.contains("Remote Control") && said.contains("does not fetch the settings and limits"), "{said}");
    assert!(!scratch.exists());

    write(&setup, ".claude/remote-settings.json", json!({"permissions": {"deny": ["Bash(curl *)"]}}));
    assert!(refusal(&mut command(&setup, "claude", &[])).contains("remote-settings.json"));
}

#[test]
fn a_gateway_in_claude_codes_settings_outranks_the_shells() {
    let (setup, gateway) = (Setup::new(), Upstream::start());
    write(&setup, ".claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": gateway.url()}}));
    let mut command = command(&setup, "claude", &[]);
    command.current_dir(write(&setup, "project/README", "").parent().unwrap());
    let session = Session::start(command.env("ANTHROPIC_BASE_URL", &setup.upstream_url));
    let environment = &session.settings()["env"];
    post(environment["ANTHROPIC_BASE_URL"].as_str().unwrap(), "/v1/messages", "{}", "key");
    assert_eq!(gateway.take_one().path(), "/v1/messages");
    assert!(environment["ENABLE_TOOL_SEARCH"].is_null());
    session.end(0);

    write(&setup, "project/.claude/settings.json", json!({"env": {"ANTHROPIC_BASE_URL": setup.upstream_url}}));
    assert!(refusal(command.stdin(Stdio::null())).contains("trust this folder"));
}

#[test]
fn claude_code_is_redirected_on_each_cloud() {
    let setup = Setup::new().env("AWS_BEARER_TOKEN_BEDROCK", "key");
    for (cloud, base, path) in [
        ("BEDROCK", "ANTHROPIC_BEDROCK_BASE_URL", "/model/m/invoke"),
        ("MANTLE", "ANTHROPIC_BEDROCK_MANTLE_BASE_URL", "/v1/messages"),
        ("VERTEX", "ANTHROPIC_VERTEX_BASE_URL", "/projects/p/locations/eu/publishers/anthropic/models/m:rawPredict"),
    ] {
        let mut command = command(&setup, "claude", &[]);
        command.env(format!("CLAUDE_CODE_USE_{cloud}"), "1").env(base, format!("{}/own", setup.upstream_url));
        let session = Session::start(&mut command);
        let environment = &session.settings()["env"];
        assert!(environment["ANTHROPIC_BASE_URL"].is_null() && environment["ENABLE_TOOL_SEARCH"].is_null());
        let redirected = environment[base].as_str().unwrap();
        assert!(redirected.contains("/via/"));
        post(redirected, path, "{}", "key");
        assert_eq!(setup.upstream.take_one().path(), format!("/own{path}"));
        session.end(0);
    }
}

#[test]
fn a_login_or_a_region_that_cannot_be_kept_is_refused() {
    let setup = Setup::new().env("CLAUDE_CODE_USE_BEDROCK", "true");
    assert!(refusal(&mut command(&setup, "claude", &[])).contains("set AWS_BEARER_TOKEN_BEDROCK"));
    let setup = setup.env("AWS_BEARER_TOKEN_BEDROCK", "key");
    assert!(refusal(&mut command(&setup, "claude", &[])).contains("set AWS_REGION"));
    let setup = setup.env("AWS_REGION", "eu-west-1");
    for name in [
        "AWS_ENDPOINT_URL",
        "AWS_USE_FIPS_ENDPOINT",
        "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION",
        "CLAUDE_CODE_USE_FOUNDRY",
    ] {
        assert!(refusal(command(&setup, "claude", &[]).env(name, "1")).contains(name));
    }
    write(&setup, ".aws/config", format!("[default]\r\nendpoint_url = {}\r\n", setup.upstream_url));
    assert!(refusal(&mut command(&setup, "claude", &[])).contains("set ANTHROPIC_BEDROCK_BASE_URL"));

    write(&setup, ".codex/config.toml", format!("chatgpt_base_url = '{}/backend-api'", setup.upstream_url));
    assert!(refusal(&mut command(&setup, "codex", &[])).contains("upstreams.chatgpt"));
}

#[test]
fn a_missing_program_or_an_unknown_upstream_is_refused() {
    let setup = Setup::new();
    assert!(refusal(&mut setup.command(&["run", "--", "./absent"])).contains("cannot start ./absent"));
    assert!(refusal(&mut command(&setup, "qwen", &[])).contains("OPENAI_BASE_URL"));
    assert!(refusal(&mut command(&setup, "opencode", &[])).contains("options.baseURL"));
    assert!(refusal(&mut command(&setup, "codex", &["-c", "model_provider=a"])).contains("a.base_url is not set"));
    assert!(refusal(command(&setup, "dsh", &[]).env("DEEPSEEK_BASE_URL", "nonsense")).contains("DEEPSEEK_BASE_URL"));
    write(&setup, ".pi/agent/models.json", "{");
    assert!(refusal(&mut command(&setup, "pi", &[])).contains("models.json"));
}

#[test]
fn compact_at_becomes_the_harnesss_own_setting_or_is_refused() {
    let setup = Setup::new();
    let url = setup.upstream_url.clone();
    write(&setup, ".codex/config.toml", format!("openai_base_url = '{url}'"));
    let setup = setup.env("ANTHROPIC_BASE_URL", &url).env("DEEPSEEK_BASE_URL", &url);
    let at = |size, harness| command_with(&setup, &["--compact-at", size], harness, &[]);
    for size in ["200k", "200000", "0.2M"] {
        let session = Session::start(&mut at(size, "claude"));
        assert_eq!(session.settings()["env"]["CLAUDE_CODE_AUTO_COMPACT_WINDOW"], "233000");
        session.end(0);
    }
    let session = Session::start(&mut at("150K", "codex"));
    assert!(session.values("argument").contains(&"model_auto_compact_token_limit=150000"));
    session.end(0);

    assert!(refusal(&mut at("200k", "dsh")).contains("dsh has no setting"));
    assert!(refusal(&mut at("50k", "claude")).contains("from 67k to 967k"));
    assert!(refusal(at("200k", "claude").env("DISABLE_AUTO_COMPACT", "1")).contains("would do nothing"));
    for (size, problem) in [("200", "from 20k"), ("nan", "from 20k"), ("200kb", "a number of"), ("", "a number of")] {
        let output = at(size, "codex").output().unwrap();
        assert!(output.status.code() == Some(2) && String::from_utf8(output.stderr).unwrap().contains(problem));
    }
}

#[test]
fn an_address_that_qwen_code_saves_leads_to_its_provider_after_the_run() {
    let setup = Setup::new();
    let url = format!("{}/v1", setup.upstream_url);
    let session = Session::start(command(&setup, "qwen", &[]).env("OPENAI_BASE_URL", &url));
    write(&setup, ".qwen/settings.json", json!({"model": {"baseUrl": session.values("OPENAI_BASE_URL")[0]}}));
    session.end(0);
    assert_eq!(read(&setup, ".qwen/settings.json"), json!({"model": {"baseUrl": url}}).to_string());
}

#[test]
fn any_command_keeps_its_own_base_urls_and_exit_code_and_leaves_a_summary() {
    let (setup, other) = (Setup::new(), Upstream::start());
    let file = setup.home().join("run.json");
    let mut command =
        command_with(&setup, &["--label", "nightly", "--summary", file.to_str().unwrap()], "ci.sh", &["-x"]);
    command.env("ANTHROPIC_BASE_URL", setup.upstream.url() + "/team").env("OPENAI_API_BASE", other.url() + "/v1");
    let session = Session::start(&mut command);
    assert_eq!(session.values("argument"), ["-x"]);
    let body = Conversation::new(Format::Messages).shell("./report", &outputs::bulk(1)).body().to_string();
    post(session.values("ANTHROPIC_BASE_URL")[0], "/v1/messages", &body, "one");
    assert_eq!(setup.upstream.take_one().path(), "/team/v1/messages");
    post(session.values("OPENAI_BASE_URL")[0], "/chat/completions", "{}", "two");
    assert_eq!(other.take_one().path(), "/v1/chat/completions");
    let (code, said) = session.end(3);
    assert!(code == Some(3) && said.contains("trommel: nightly: net saving"), "{said}");
    let summary: serde_json::Value = serde_json::from_str(&read(&setup, "run.json")).unwrap();
    assert_eq!(json!([summary["label"], summary["exit_code"], summary["requests"]]), json!(["nightly", 3, 2]));
    assert!(summary["tokens_removed"].as_u64() > Some(0) && summary["cost"].is_number(), "{summary}");

    let said = refusal(&mut command_with(&setup, &["--summary", "no/such/folder.json"], "ci.sh", &[]));
    assert!(said.contains("cannot write the summary to no/such/folder.json"), "{said}");
}

#[test]
fn a_gateway_in_a_commands_env_file_is_not_replaced_by_the_vendor() {
    let setup = Setup::new();
    write(&setup, "project/.env", format!("OPENAI_BASE_URL={}\r\n", setup.upstream.url()));
    let session = Session::start(command(&setup, "npx", &[]).current_dir(setup.home().join("project")));
    assert!(session.values("OPENAI_BASE_URL").is_empty() && session.values("OPENAI_API_BASE").is_empty());
    let folder = fs::read_dir(setup.data_dir.join("runs")).unwrap().next().unwrap().unwrap().path();
    let texts =
        String::from_iter(fs::read_dir(folder).unwrap().map(|it| fs::read_to_string(it.unwrap().path()).unwrap()));
    assert!(texts.contains("https://api.anthropic.com/v1") && !texts.contains("openai"), "{texts}");
    assert!(session.values("ANTHROPIC_BASE_URL")[0].ends_with("~guess"), "nobody chose the vendor");
    assert!(session.end(0).1.contains(".env sets OPENAI_BASE_URL"));
}
