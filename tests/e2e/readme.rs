//! The README's examples, taken from the file and run in its order. A line of `…` in their output stands for lines that
//! are left out.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::manual::{blocks, read_page};
use crate::support::harness::{Session, post};
use crate::support::home::{CLAUDE, output, path, read, trommel, write};
use crate::support::{Conversation, Format, Message, Proxy, Setup, eventually, logs, markers, outputs};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The conversation of "What it changes", and what the README says that the model is sent.
fn before_and_after() -> (Conversation, String) {
    let readme = read_page("README.md");
    let mut examples = blocks(readme.split_once("## What it changes").unwrap().1).map(|(_, text)| text);
    let (first, rest) = examples.next().unwrap().split_once("… ").unwrap();
    let (count, rest) = rest.split_once(" more lines like these …\n").unwrap();
    let like = first.lines().next().unwrap();
    let more = outputs::lines(3..3 + count.parse::<usize>().unwrap(), |n| like.replace("[1]", &format!("[{n}]")));
    let mut chat = Conversation::new(Format::Messages);
    chat.shell("pytest -v", &format!("{first}{more}{rest}"));
    (chat, examples.next().unwrap().to_owned())
}

#[test]
fn the_model_is_sent_what_the_readme_shows_and_can_get_the_rest() {
    let (proxy, (mut chat, after)) = (Setup::as_shipped().start(), before_and_after());
    let sent = proxy.last_result(&chat);
    let id = markers::id(&sent);
    assert_eq!(sent.replace(&id, &markers::id(after.trim_end())).trim_end(), after.trim_end());
    assert!(proxy.last_result(chat.recall(&id, "70-71")).contains("test_add[70] PASSED"));
}

/// Three conversations of Claude Code that grow step by step, with a pause of eight minutes after every twenty steps.
fn write_logs(setup: &Setup) {
    for (day, steps) in [(0, 30), (1, 60), (2, 110)] {
        let rows = Vec::from_iter((0..steps).map(|step| {
            let size = 25_000 + 1_500 * step;
            let read = if step % 20 == 0 { 0 } else { size - 1_500 };
            let minute = day * 1440 + 540 + step + step / 20 * 7;
            let row = logs::claude(&format!("{day}-{step}"), minute, [size - read, read, 400]);
            logs::with(logs::with(row, "message/model", "claude-sonnet-5-6"), "sessionId", format!("day-{day}"))
        }));
        logs::write(setup, &format!(".claude/projects/shop/day-{day}.jsonl"), &rows);
    }
}

/// A home folder in which Claude Code has been used. It, its provider and the service manager are stand-ins.
fn newcomer() -> Setup {
    let mut setup = Setup::as_shipped();
    setup.data_dir.set_file_name("trommel");
    let (home, programs, provider) = (path(&setup, ""), path(&setup, "bin"), setup.upstream.url());
    fs::create_dir(&programs).unwrap();
    symlink(env!("CARGO_BIN_EXE_trommel"), programs.join("trommel")).unwrap();
    for (name, script) in [("systemctl", "manager.sh"), ("claude", "harness.sh")] {
        symlink(Path::new(ROOT).join("tests/e2e/support").join(script), programs.join(name)).unwrap();
    }
    write(&setup, CLAUDE, json!({"env": {"ANTHROPIC_BASE_URL": provider}}));
    write(&setup, "calls", "");
    write_logs(&setup);
    setup
        .env("PATH", format!("{}:/usr/bin:/bin", programs.display()))
        .env("XDG_DATA_HOME", home.display())
        .env("TZ", "UTC0")
        .env("TROMMEL_LISTEN", "127.0.0.1:0")
        .env("TROMMEL_UPSTREAM", provider)
}

fn shell(setup: &Setup, line: &str) -> Command {
    let (model, mut shell) = (setup.command(&[]), Command::new("/bin/sh"));
    shell.env_clear().envs(model.get_envs().filter_map(|(name, value)| Some((name, value?))));
    shell.args(["-ec", line]).current_dir(path(setup, ""));
    shell
}

fn requests(setup: &Setup) -> u64 {
    serde_json::from_str::<Value>(&trommel(setup, "status --json", 0)).unwrap()["totals"]["requests"].as_u64().unwrap()
}

/// Runs a line of `trommel run`, in which the agent sends the README's failing test. Returns what trommel said.
fn session(setup: &Setup, line: &str) -> String {
    // The system text stands for a session's tools and earlier steps. It is billed at four bytes a token.
    let (mut chat, before) = (before_and_after().0, requests(setup));
    chat.system = String::from_iter((0..20).map(outputs::bulk));
    let tokens = chat.system.len() / 4;
    let (written, read) = if before == 0 { (tokens, 0) } else { (30, tokens) };
    for _ in 0..before {
        chat.shell("git status --short", " M cart.py\n");
    }
    let usage = json!({
        "input_tokens": 0, "cache_creation_input_tokens": written, "cache_read_input_tokens": read, "output_tokens": 400,
    });
    let reply = json!({"type": "message", "content": [], "usage": usage}).to_string();
    setup.upstream.reply(Message::response(200).with("content-type", "application/json").with_body(reply));

    let session = Session::start(&mut shell(setup, line));
    let base = session.settings()["env"]["ANTHROPIC_BASE_URL"].as_str().unwrap().to_owned();
    post(&base, "/v1/messages", &chat.body().to_string(), "key");
    eventually("the request is recorded", || requests(setup) > before);
    let (code, said) = session.end(0);
    assert_eq!(code, Some(0), "{said}");
    said
}

/// The stand-in service manager starts nothing, so the test starts the server when the manager is asked to.
fn install_service(setup: Setup, line: &str) -> Proxy {
    let mut install = shell(&setup, line).stdout(Stdio::null()).spawn().unwrap();
    eventually("the service is started", || read(&setup, "calls").contains("restart"));
    let proxy = setup.start();
    assert!(install.wait().unwrap().success());
    proxy
}

/// Nothing is built here, so a line of cargo only has to name what the repository has.
fn check_cargo(line: &str) {
    match line.split('#').next().unwrap().split_whitespace().collect::<Vec<_>>()[1..] {
        ["install", "--path", folder, "--locked"] => assert!(Path::new(ROOT).join(folder).join("Cargo.lock").exists()),
        ["run", "--release", "--", "serve"] => assert!(Setup::as_shipped().start().admin("status").is_object()),
        ["bench", "--bench", name] => assert!(Path::new(ROOT).join("benches").join(name).exists()),
        ["test", "--workspace"] => {}
        _ => panic!("this test does not know {line:?}"),
    }
}

fn run(setup: &Setup, line: &str) -> String {
    if line.starts_with("cargo ") {
        check_cargo(line);
        String::new()
    } else if line.starts_with("trommel run ") {
        session(setup, line)
    } else {
        output(&mut shell(setup, line), 0)
    }
}

#[test]
fn the_readmes_commands_work_in_its_order_and_print_what_it_shows() {
    let (mut setup, mut service) = (Some(newcomer()), None::<Proxy>);
    let (mut printed, mut compared, mut wrong) = (String::new(), 0, Vec::new());
    let readme = read_page("README.md").replace("\n## ", "\n```heading\n```");
    for (language, text) in blocks(&readme) {
        // Output belongs to the commands just before it, in the same section.
        if language != "text" {
            printed.clear();
            assert!(matches!(language, "sh" | "heading"), "this test does not know {language:?}");
            for line in text.lines() {
                match setup.take_if(|_| line.starts_with("trommel service install")) {
                    Some(setup) => service = Some(install_service(setup, line)),
                    None => printed += &run(service.as_deref().or(setup.as_ref()).unwrap(), line),
                }
            }
        } else if !printed.is_empty() {
            let mut actual = std::mem::take(&mut printed);
            if let Some(proxy) = &service {
                actual = actual
                    .replace(&proxy.address.to_string(), "127.0.0.1:8750")
                    .replace(&proxy.upstream.url(), "https://api.anthropic.com")
                    .replace(path(proxy, "").to_str().unwrap(), "/home/ada/");
            }
            let in_order = text.split("…\n").try_fold(actual.as_str(), |rest, part| Some(rest.split_once(part)?.1));
            wrong.extend(in_order.is_none().then(|| format!("The README shows:\n{text}\nIt printed:\n{actual}")));
            compared += 1;
        }
    }
    assert!(compared >= 4 && wrong.is_empty(), "of {compared}:\n{}", wrong.join("\n"));
    let proxy = service.unwrap();
    assert!(!read(&proxy, CLAUDE).contains(&proxy.address.to_string()), "the last step detaches");
}
