//! Who may use which routes: tokens, local callers and web pages.

use base64::prelude::*;
use serde_json::json;

use crate::support::home::printed;
use crate::support::{Conversation, Format, Message, Proxy, Setup};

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
        assert_eq!(proxy.call(&Message::get(path)).status(), 200, "{path}, from this machine");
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
    proxy.forward(&question());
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

#[test]
fn without_trust_in_loopback_local_callers_need_a_token_and_the_commands_do_not() {
    let wary = |setup: Setup| setup.env("TROMMEL_ACCESS__TRUST_LOOPBACK", false);
    assert!(wary(Setup::new()).refusal().contains("access.admin_token"));

    let proxy = wary(with_tokens(USER, ADMIN)).start();
    for (path, statuses) in
        [("/healthz", [200, 200, 200]), ("/metrics", [401, 200, 200]), ("/admin/api/status", [401, 401, 200])]
    {
        let with = |token| Message::get(path).with("authorization", format!("Bearer {token}"));
        let requests = [Message::get(path), with(USER), with(ADMIN)];
        assert_eq!(requests.map(|request| proxy.call(&request).status()), statuses, "{path}");
    }
    assert_eq!(proxy.call(&Message::post("/mcp", "{}")).status(), 401);
    proxy.forward(&question());
    for arguments in [&["status"][..], &["mode", "context.forget", "observe"]] {
        assert!(proxy.command(arguments).output().unwrap().status.success(), "{arguments:?}");
    }

    let proxy = proxy.kill().env("TROMMEL_ACCESS__PROTECT_PROXY", true).start();
    assert_eq!(proxy.call(&question()).status(), 401);
    proxy.forward(&question().with("x-trommel-token", USER));
}
