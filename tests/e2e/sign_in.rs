//! `trommel admin`.

use std::fs::{self, File};
use std::path::Path;
use std::time::{Duration, SystemTime};

use crate::support::browser::Browser;
use crate::support::home::printed;
use crate::support::{Message, Proxy, Setup, Upstream, eventually};

const TOKEN: &str = "token-of-the-admin";

fn locked() -> Proxy {
    Setup::new().env("TROMMEL_ACCESS__TRUST_LOOPBACK", false).env("TROMMEL_ACCESS__ADMIN_TOKEN", TOKEN).start()
}

fn link(proxy: &Proxy) -> url::Url {
    let link = printed(proxy, &["admin"]);
    assert!(!link.contains(TOKEN));
    link.trim().parse().unwrap()
}

/// A session's path and its cookie.
fn sign_in(proxy: &Proxy, link: &url::Url) -> (String, String) {
    let response = proxy.call(&Message::get(link.path()));
    let cookie = response.header("set-cookie").unwrap().split(';').next().unwrap();
    (response.header("location").unwrap().to_owned(), cookie.to_owned())
}

fn age(proxy: &Proxy, folder: &str, minutes: u64) {
    for file in fs::read_dir(proxy.data_dir.join(folder)).unwrap() {
        let then = SystemTime::now() - Duration::from_mins(minutes);
        File::open(file.unwrap().path()).unwrap().set_modified(then).unwrap();
    }
}

#[test]
fn a_link_works_once_and_a_session_needs_both_its_path_and_its_cookie() {
    let proxy = locked();
    let first = link(&proxy);
    let ((path, cookie), (_, other)) = (sign_in(&proxy, &first), sign_in(&proxy, &link(&proxy)));
    assert_eq!(proxy.call(&Message::get(first.path())).status(), 403);
    assert_eq!(proxy.call(&Message::get("/admin/sign-in/..%2Ftrommel.db")).status(), 403);

    let proxy = proxy.restart();
    let request = |path: &str, cookie: &str| Message::get(&format!("{path}/api/status?hours=1")).with("cookie", cookie);
    let status = |path: &str, cookie: &str| proxy.call(&request(path, cookie)).status();
    assert_eq!(status(&path, &format!("theirs=é; {cookie}")), 200);
    assert_eq!([status(&path, "a=b"), status(&path, &other), status("/admin", &cookie)], [403, 403, 401]);
    assert_eq!(proxy.call(&request(&path, &cookie).with("origin", "http://127.0.0.1:1")).status(), 403);

    let late = link(&proxy);
    age(&proxy, "sign-in-codes", 3);
    age(&proxy, "sessions", 13 * 60);
    assert!(proxy.call(&Message::get(late.path())).text().contains("run `trommel admin` again"));
    assert_eq!(status(&path, &cookie), 403);
    assert!(proxy.upstream.take().is_empty() && !proxy.log().contains(&cookie));
}

#[test]
fn the_browser_gets_the_link_and_without_a_server_there_is_advice() {
    let proxy = locked();
    let browser = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/support/manager.sh");
    let printed = proxy.command(&["admin"]).env("BROWSER", browser).output().unwrap().stdout;
    eventually("the browser starts", || fs::read(proxy.home().join("calls")).is_ok_and(|link| link == printed));
    let output = proxy.kill().command(&["admin"]).output().unwrap();
    assert!(!output.status.success() && String::from_utf8(output.stderr).unwrap().contains("trommel service install"));
}

#[test]
fn a_browser_is_signed_in_and_shows_its_cookie_to_no_other_port() {
    let Some(browser) = Browser::start() else { return };
    let (proxy, neighbour) = (locked(), Upstream::start());
    browser.open(link(&proxy).as_str());
    browser.sees("No request has arrived");
    browser.click("nav a[href='#settings']");
    browser.sees("modes.default");
    let save =
        "import(`${location.pathname}/dom.js`).then(dom => dom.api('settings', 'PATCH', {'modes.default': 'off'}))";
    browser.evaluate(save);
    assert!(fs::read_to_string(proxy.data_dir.join("saved.toml")).unwrap().contains("off"));

    browser.evaluate(&format!("location.assign('{}/admin/session/')", neighbour.url()));
    let mut received = Vec::new();
    eventually("the neighbour is visited", || {
        received.extend(neighbour.take());
        !received.is_empty()
    });
    assert_eq!([received[0].header("cookie"), received[0].header("referer")], [None, None]);
}
