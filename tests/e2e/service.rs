//! `trommel service`, with a script in the place of systemctl and launchctl. The test starts what the definition says.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use regex::Regex;

use crate::support::harness::dsh;
use crate::support::home::{said, trommel, write};
use crate::support::{Message, Process, Setup, Wire, eventually};

const UNIT: &str = ".config/systemd/user/trommel.service";
const PLIST: &str = "Library/LaunchAgents/trommel.plist";
const KEY: &str = "key-with 'quotes' and $HOME";

fn setup_with(manager: &str) -> Setup {
    let mut setup = Setup::new().env("TROMMEL_LISTEN", "127.0.0.1:0").env("TAVILY_API_KEY", KEY);
    let programs = setup.home().join("bin");
    fs::create_dir(&programs).unwrap();
    let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/support/manager.sh");
    std::os::unix::fs::symlink(script, programs.join(manager)).unwrap();
    setup.data_dir.set_file_name(r#"my 100%h $HOME ${X} "<a&b>" \data"#);
    setup.env("PATH", programs.display()).env("ANTHROPIC_API_KEY", "key-of-the-agent")
}

fn service(setup: &Setup, action: &str, code: i32) -> String {
    trommel(setup, &format!("service {action}"), code)
}

fn read(setup: &Setup, file: &str) -> String {
    fs::read_to_string(setup.home().join(file)).unwrap_or_default()
}

fn kept(setup: &Setup) -> PathBuf {
    setup.data_dir.join("service-env.toml")
}

fn token(setup: &Setup) -> String {
    trommel(setup, "admin --token", 0).trim().to_owned()
}

fn captures(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// The command's words and its one variable, as the manager would read them.
fn defined(setup: &Setup) -> (Vec<String>, String) {
    let (unit, plist) = (read(setup, UNIT), read(setup, PLIST));
    if unit.is_empty() {
        let words = captures("<string>([^<>]*)</string>", &captures("(?s)<array>(.*)</array>", &plist)[0]);
        let plain = |word: &String| word.replace("&lt;", "<").replace("&gt;", ">").replace("&amp;", "&");
        let value = captures("TRUST_LOOPBACK</key><string>(.*)</string>", &plist).remove(0);
        return (words.iter().map(plain).collect(), value);
    }
    let words = captures(r#""((?:[^"\\%$]|\\.|%%|\$\$)*)""#, &captures("ExecStart=(.*)", &unit)[0]);
    let plain = |word: &String| Regex::new(r"[\\%$](.)").unwrap().replace_all(word, "$1").into_owned();
    (words.iter().map(plain).collect(), captures(r#"Environment="\w*TRUST_LOOPBACK=(.*)""#, &unit).remove(0))
}

/// Plays the manager, which gives the server none of the shell's variables.
fn install(setup: &Setup) -> (Process, String) {
    write(setup, "calls", "");
    let install = setup.command(&["service", "install"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    eventually("it is started", || ["restart", "bootstrap"].iter().any(|verb| read(setup, "calls").contains(verb)));
    let (words, trust) = defined(setup);
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).env_clear().env("HOME", setup.home()).env("TROMMEL_ACCESS__TRUST_LOOPBACK", trust);
    let server = Process(command.current_dir("/").stderr(Stdio::null()).spawn().unwrap());
    (server, said(install.wait_with_output().unwrap(), 0))
}

#[test]
fn the_service_runs_with_the_shells_settings_and_a_token_and_leaves_cleanly() {
    for (manager, file, stop) in [("systemctl", UNIT, "disable --now"), ("launchctl", PLIST, "bootout")] {
        let setup = setup_with(manager);
        assert!(service(&setup, "status", 1).contains("no service is installed"));
        let (server, report) = install(&setup);
        assert_eq!(Path::new(&defined(&setup).0[3]), setup.data_dir);
        let (token, variables) = (token(&setup), fs::read_to_string(kept(&setup)).unwrap());
        assert!(report.contains("TAVILY_API_KEY") && variables.contains(KEY) && !variables.contains("of-the-agent"));
        assert!([report, read(&setup, file)].iter().all(|text| !text.contains(&token) && !text.contains("key-with")));
        assert_eq!(kept(&setup).metadata().unwrap().permissions().mode() & 0o777, 0o600);

        let address = captures(r"http://(\S+)", &service(&setup, "status", 0)).remove(0);
        let settings = |token: &str| {
            let mut wire = Wire::new(TcpStream::connect(&address).unwrap());
            wire.send(&Message::get("/admin/api/settings").with("authorization", format!("Bearer {token}")));
            wire.read().unwrap()
        };
        assert_eq!(settings("guess").status(), 401);
        let settings = settings(&token).json();
        let key = settings.as_array().unwrap().iter().find(|own| own["key"] == "research.tavily_api_key").unwrap();
        assert_eq!(key["is_set"], true);

        drop(server);
        assert!(service(&setup, "status", 1).contains("is not running"));
        drop(install(&setup));
        assert_eq!(self::token(&setup), token);

        write(&setup, "calls", "");
        fs::write(setup.data_dir.join("trommel.toml"), "damaged").unwrap();
        assert!(service(&setup, "uninstall", 0).contains("trommel detach"));
        assert!(read(&setup, "calls").contains(stop) && read(&setup, file).is_empty() && !kept(&setup).exists());
        assert!(setup.data_dir.join("trommel.db").exists());
        assert!(service(&setup, "uninstall", 0).contains("No service"));
    }
}

fn status_at(address: &str, token: &str) -> u16 {
    let mut wire = Wire::new(TcpStream::connect(address).unwrap());
    wire.send(&Message::get("/admin/api/status").with("authorization", format!("Bearer {token}")));
    wire.read().unwrap().status()
}

#[test]
fn other_commands_trust_local_callers_no_more_than_the_service_does() {
    let setup = setup_with("systemctl").env("TROMMEL_ACCESS__PROTECT_PROXY", true);
    let (server, _) = install(&setup);
    assert!(trommel(&setup, "attach claude", 1).contains("access.protect_proxy"));

    drop(server);
    let session = dsh(&setup, &setup.upstream);
    let address = session.values("DEEPSEEK_BASE_URL")[0].split('/').nth(2).unwrap();
    assert_eq!([status_at(address, "guess"), status_at(address, &token(&setup))], [401, 200]);
    session.end(0);
}

#[test]
fn installing_again_keeps_the_token_until_the_user_chooses_one() {
    let setup = setup_with("systemctl");
    drop(install(&setup));
    // An earlier release kept its token there.
    let made = "token-that-was-kept".to_owned();
    let keep = |line: &str| fs::write(kept(&setup), fs::read_to_string(kept(&setup)).unwrap() + line).unwrap();
    keep(&format!("TROMMEL_ACCESS__ADMIN_TOKEN = '{made}'\n"));
    let (server, report) = install(&setup);
    assert_eq!((status_at(&captures(r"http://(\S+)", &report)[0], &made), token(&setup)), (200, made.clone()));
    drop(server);

    keep("TROMMEL_GONE = '1'\n");
    fs::write(setup.data_dir.join("trommel.toml"), "access.admin_token = 'token-of-the-admin'").unwrap();
    let (_server, report) = install(&setup);
    let address = captures(r"http://(\S+)", &report).remove(0);
    assert_eq!([status_at(&address, &made), status_at(&address, "token-of-the-admin")], [401, 200]);
}

#[test]
fn a_mode_that_the_service_keeps_as_a_variable_cannot_be_changed_and_the_command_says_why() {
    let setup = setup_with("systemctl").env("TROMMEL_MODES__KEEP_WARM", "active");
    let _server = install(&setup);
    let said = trommel(&setup.env("TROMMEL_MODES__KEEP_WARM", ""), "mode cache.keep-warm off", 1);
    assert!(said.contains("TROMMEL_MODES__KEEP_WARM; the service keeps") && !said.contains("is off"), "{said}");
}

#[test]
fn systemd_finds_no_fault_in_the_unit() {
    let setup = setup_with("systemctl");
    let _server = install(&setup);
    let unit = read(&setup, UNIT);
    assert!(unit.contains("\nRestart=always\n") && unit.contains("\nTimeoutStopSec=20\n"));
    let mut verify = Command::new("systemd-analyze");
    verify.args(["--user", "verify"]).arg(setup.home().join(UNIT)).env("HOME", setup.home());
    match verify.env("XDG_RUNTIME_DIR", setup.home()).output() {
        Ok(output) => assert!(!said(output, 0).contains("trommel.service")),
        Err(error) => assert_eq!(error.kind(), std::io::ErrorKind::NotFound),
    }
}

#[test]
fn an_install_that_cannot_work_says_why_and_leaves_nothing() {
    assert!(service(&setup_with("other"), "install", 1).contains("neither systemctl nor launchctl"));

    let setup = setup_with("systemctl");
    let broken = write(&setup, "broken", "");
    for action in ["install", "status"] {
        let said = service(&setup, action, 1);
        assert!(said.contains("Failed to connect to bus") && said.contains("Keep `trommel serve` running"), "{said}");
    }
    assert!(read(&setup, UNIT).is_empty() && !kept(&setup).exists());
    // This fails only after the files are written.
    write(&setup, "broken", "restart");
    assert!(service(&setup, "install", 1).contains("restart trommel.service` failed"));
    assert!(read(&setup, UNIT).is_empty() && !kept(&setup).exists());
    fs::remove_file(broken).unwrap();

    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let setup = setup.env("TROMMEL_LISTEN", taken.local_addr().unwrap());
    assert!(service(&setup, "install", 1).contains("is in use"));
    let proxy = setup.start();
    assert!(service(&proxy, "install", 1).contains("`trommel serve` is running"));
    assert!(trommel(&proxy, &format!("serve --listen {}", proxy.address), 1).contains("in use by a trommel"));
    // Nobody is told to stop a server for a service that cannot start.
    let broken = write(&proxy, "broken", "");
    assert!(service(&proxy, "install", 1).contains("Keep `trommel serve` running"));
    fs::remove_file(broken).unwrap();
    write(&proxy, UNIT, "ExecStart=trommel serve --data-dir \"/elsewhere\"");
    assert!(service(&proxy, "install", 1).contains("another data folder"));
}
