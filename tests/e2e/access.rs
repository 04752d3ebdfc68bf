//! Who may use which routes: tokens, local callers and web pages.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::Stdio;

use base64::prelude::*;
use serde_json::json;

use crate::support::harness::dsh;
use crate::support::home::{printed, refusal, write};
use crate::support::{Conversation, Format, Message, Process, Proxy, Setup, Wire};

const USER: &str = "token-of-the-users";
const ADMIN: &str = "token-of-the-admin";

fn question() -> Message {
    Conversation::new(Format::Messages).request()
}

fn with_tokens(user: &str, admin: &str) -> Setup {
    Setup::new().env("TROMMEL_ACCESS__USER_TOKEN", user).env("TROMMEL_ACCESS__ADMIN_TOKEN", admin)
}

fn remote(request: Message) -> Message {
    request.with("x-forwarded-for", "192.0.2.1")
}

#[test]
fn listening_off_loopback_needs_two_different_tokens() {
    for (user, admin) in [("", ""), (USER, ""), ("", ADMIN), (USER, USER)] {
        let mut setup = with_tokens(user, admin);
        setup.listen = "0.0.0.0:0".to_owned();
        assert!(setup.refusal().contains("two different secrets"));
    }
    let mut setup = with_tokens(USER, "").start().kill();
    setup.listen = "0.0.0.0:0".to_owned();
    assert!(setup.refusal().contains("two different secrets"), "a token that a server made counts as chosen");
}

#[test]
fn each_token_opens_its_own_routes() {
    let proxy = with_tokens(USER, ADMIN).start();
    for (path, statuses) in [
        ("/healthz", [200, 200, 200]),
        ("/metrics", [401, 200, 200]),
        ("/admin", [401, 401, 200]),
        ("/admin/api/conversations", [401, 401, 200]),
    ] {
        let local = if path.starts_with("/admin") { 401 } else { 200 };
        assert_eq!(proxy.call_as_is(&Message::get(path)).status(), local, "{path}, from this machine");
        assert_eq!(proxy.call(&remote(Message::get(path))).status(), statuses[0], "{path}, without a token");
        for (token, status) in ["wrong", USER, ADMIN].into_iter().zip(statuses) {
            for value in [format!("Bearer {token}"), format!("Basic {}", BASE64_STANDARD.encode(format!("a:{token}")))]
            {
                let response = proxy.call(&remote(Message::get(path)).with("authorization", &value));
                assert_eq!(response.status(), status, "{path}, with {value}");
            }
        }
    }
    assert_eq!(proxy.call(&remote(Message::post("/mcp", "{}"))).status(), 401);
    proxy.forward(&remote(question()));
}

#[test]
fn trommels_own_tokens_never_reach_an_upstream() {
    let proxy = with_tokens(USER, ADMIN).start();
    let personal = crate::team::add(&proxy, "ada");
    let password = |token: &str| format!("Basic {}", BASE64_STANDARD.encode(format!("a:{token}")));
    for refused in [
        Message::get("/favicon.ico").with("authorization", password(ADMIN)),
        Message::get("/favicon.ico").with("authorization", password(USER)),
        question().with("authorization", format!("Bearer {personal}")),
        question().with("x-api-key", &personal),
    ] {
        let response = proxy.call(&refused);
        assert!(response.status() == 401 && response.text().contains("x-trommel-token"), "{}", response.text());
    }
    assert!(proxy.upstream.take().is_empty());
    proxy.forward(&question().with("authorization", password("key-of-the-provider")));
    proxy.forward(&question().with("authorization", format!("Bearer {USER}")));
}

#[test]
fn a_personal_token_in_the_shell_is_not_taken_for_a_setting() {
    let setup = Setup::new().env("TROMMEL_TOKEN", "trommel_0123456789");
    assert!(printed(&setup, &["status"]).contains("0 requests"));
}

#[test]
fn protected_proxy_routes_take_a_token_that_goes_no_further() {
    let proxy = with_tokens(USER, ADMIN).env("TROMMEL_ACCESS__PROTECT_PROXY", true).start();
    let request = remote(question()).with("authorization", "Bearer key-of-the-provider");
    for refused in [
        request.clone(),
        request.clone().with("x-trommel-token", "wrong"),
        request.clone().with("authorization", format!("Bearer {USER}")),
    ] {
        let response = proxy.call(&refused);
        assert_eq!((response.status(), &response.json()["error"]["type"]), (401, &json!("authentication_error")));
    }
    assert!(proxy.upstream.take().is_empty());

    for token in [USER, ADMIN] {
        let received = proxy.forward(&request.clone().with("x-trommel-token", token));
        assert_eq!(received.header("authorization"), Some("Bearer key-of-the-provider"));
        assert!(!format!("{:?}{}", received.headers, proxy.log()).contains(token));
    }
    assert_eq!(proxy.call(&question()).status(), 401, "from this machine");
}

#[test]
fn pages_of_other_sites_cannot_use_the_proxy_routes() {
    let proxy = Proxy::start();
    for (host, origin) in [
        ("localhost:8750", "https://other.test"),
        ("localhost:8750", "HTTP://other.test"),
        ("localhost:8750", "http://localhost:3000"),
        ("localhost:8750", "null"),
        // A page whose own name has been pointed at this machine.
        ("other.test:8750", "http://other.test:8750"),
    ] {
        for request in [question(), Message::request("OPTIONS", "/via/openai/v1/responses")] {
            let response = proxy.call(&request.with("host", host).with("origin", origin));
            assert_eq!(response.status(), 403, "{origin}");
            assert!(response.json()["error"]["message"].as_str().unwrap().contains("access.origins"));
        }
    }
    assert!(proxy.upstream.take().is_empty());

    proxy.forward(&question().with("host", "any-name.test"));
    for origin in ["http://localhost:8750", "vscode-file://vscode-app"] {
        proxy.forward(&question().with("host", "localhost:8750").with("origin", origin));
    }
}

#[test]
fn a_listed_site_gets_the_proxy_routes_and_no_more() {
    let proxy = Setup::new().env("TROMMEL_ACCESS__ORIGINS", "HTTPS://Chat.test:443/, null").start();
    for origin in ["https://chat.test", "null"] {
        proxy.forward(&question().with("origin", origin));
        assert_eq!(proxy.call(&Message::get("/admin/api/status").with("origin", origin)).status(), 403);
    }
    for origin in ["http://chat.test", "https://chat.test:8443", "https://chat.test.other.test"] {
        assert_eq!(proxy.call(&question().with("origin", origin)).status(), 403, "{origin}");
    }
    for entry in ["chat.test", "*", "https://*.test", "https://chat.test/app"] {
        let complaint = Setup::new().env("TROMMEL_ACCESS__ORIGINS", entry).refusal();
        assert!(complaint.to_lowercase().contains("origins") && complaint.contains("expected a site"), "{complaint}");
    }
}

pub fn call_at(address: &str, request: &Message) -> Message {
    let mut wire = Wire::new(TcpStream::connect(address).unwrap());
    wire.send(request);
    wire.read().unwrap()
}

/// Starts a command that serves, and reads its address from the first line that has one.
pub fn serving(setup: &Setup, arguments: &[&str]) -> (Process, String) {
    let mut command = setup.command(arguments);
    let mut process = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let mut log = BufReader::new(process.stderr.take().unwrap()).lines().map_while(Result::ok);
    let address = |line: &String| Some(line.split_once("http://")?.1.split(['/', ',']).next()?.to_owned());
    let mut before = String::new();
    let address = log.by_ref().inspect(|line| before += line).find_map(|line| address(&line));
    std::thread::spawn(move || log.count());
    (Process(process), address.unwrap_or_else(|| panic!("{before}")))
}

#[track_caller]
fn assert_needs_the_token(setup: &Setup, address: &str) {
    let token = printed(setup, &["admin", "--token"]);
    let tools = crate::mcp::modern("tools/list", json!({}));
    for request in [Message::get("/admin"), Message::get("/admin/api/conversations"), tools] {
        let with = |token: &str| request.clone().with("authorization", format!("Bearer {}", token.trim()));
        let statuses =
            [request.clone(), with(""), with("guess"), with(&token)].map(|it| call_at(address, &it).status());
        assert_eq!(statuses, [401, 401, 401, 200], "{}", request.path());
    }
    for (path, status) in [("/healthz", 200), ("/metrics", 200), ("/admin/servers/guess", 404)] {
        assert_eq!(call_at(address, &Message::get(path)).status(), status, "{path}");
    }
    assert!(printed(setup, &["admin", "--print"]).starts_with(&format!("http://{address}/admin/sign-in/")));
}

#[test]
fn every_kind_of_server_makes_a_token_which_local_callers_need_and_the_commands_find() {
    assert!(refusal(&Setup::new(), &["admin", "--token"]).contains("no token yet"));
    let proxy = Proxy::start();
    assert_needs_the_token(&proxy, &proxy.address.to_string());
    proxy.forward(&question());
    assert!(printed(&proxy, &["status"]).contains("Net saving"));
    let token = proxy.token();
    assert!(token.len() >= 32 && !proxy.log().contains(&token));
    assert_eq!(proxy.call(&question().with("x-api-key", &token)).status(), 401);
    assert_eq!(proxy.restart().token(), token);

    let setup = Setup::new();
    let (_process, address) = serving(&setup, &["mcp", "--ui"]);
    assert_needs_the_token(&setup, &address);

    let setup = Setup::new();
    let session = dsh(&setup, &setup.upstream);
    assert_needs_the_token(&setup, session.values("DEEPSEEK_BASE_URL")[0].split('/').nth(2).unwrap());
    session.end(0);
}

#[test]
fn servers_that_start_together_share_one_token_also_if_its_file_was_emptied() {
    let setup = Setup::new();
    write(&setup, "data/admin-token", "\r\n");
    let servers = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(|| serving(&setup, &["mcp", "--ui"]))).map(|it| it.join().unwrap())
    });
    let request = Message::get("/admin/api/caller").with("authorization", format!("Bearer {}", setup.token()));
    assert_eq!(servers.map(|(_process, address)| call_at(&address, &request).status()), [200; 4]);
}

#[test]
fn trust_in_local_callers_is_a_choice() {
    let setup = Setup::new().env("TROMMEL_ACCESS__TRUST_LOOPBACK", true);
    let proxy = setup.env("TROMMEL_ACCESS__PROTECT_PROXY", true).start();
    let request = Message::get("/admin/api/conversations");
    assert_eq!([request.clone(), remote(request)].map(|it| proxy.call_as_is(&it).status()), [200, 401]);
    proxy.forward(&question());
}

/// No file can grow. Another connection to the store keeps SQLite's side files, as a killed server does.
#[cfg(target_os = "linux")]
#[test]
fn on_a_full_disk_a_server_starts_closed_and_opens_once_there_is_room() {
    use rustix::process::{Pid, Resource, getrlimit, prlimit};

    use crate::support::eventually;
    use crate::support::outputs::bulk;

    let (proxy, mut chat) = (Proxy::start(), Conversation::new(Format::Chat));
    let first = proxy.last_result(chat.shell("./ship", &bulk(1)));
    let database = proxy.database();
    database.execute_batch("SELECT COUNT(*) FROM archive").unwrap();
    let mut setup = proxy.kill();
    std::fs::remove_file(setup.data_dir.join("admin-token")).unwrap();

    setup.launcher = &["/bin/sh", "-c", "trap '' XFSZ; ulimit -S -f 0; exec \"$@\"", "sh"];
    let (server, address) = serving(&setup, &["serve", "--listen", "127.0.0.1:0", "--upstream", &setup.upstream_url]);
    setup.launcher = &[];
    assert_eq!(call_at(&address, &chat.shell("./ship more", &bulk(2)).request()).status(), 200);
    assert_eq!(chat.results_in(&setup.upstream.take_one()), [first, bulk(2)]);
    for request in [Message::get("/admin"), Message::get("/admin").with("authorization", "Bearer ")] {
        assert_eq!(call_at(&address, &request).status(), 401);
    }

    prlimit(Pid::from_raw(server.0.id() as i32), Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    eventually("there is a token", || {
        let token = std::fs::read_to_string(setup.data_dir.join("admin-token")).unwrap_or_default();
        call_at(&address, &Message::get("/admin").with("authorization", format!("Bearer {token}"))).status() == 200
    });
    eventually("it is found", || {
        std::fs::read_to_string(setup.data_dir.join("serving.address")).is_ok_and(|it| it == address)
    });
    assert_needs_the_token(&setup, &address);
}
