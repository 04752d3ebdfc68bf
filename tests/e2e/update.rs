//! `trommel update` on a copy of the binary, against a stand-in for GitHub that serves the release script's archives.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tempfile::TempDir;

use crate::support::{Message, Upstream, eventually, gzip};

const BINARY: &str = env!("CARGO_BIN_EXE_trommel");
const OWN: &str = env!("CARGO_PKG_VERSION");
const LATEST: &str = "/repos/owner/trommel/releases/latest";

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn ok(body: impl Into<Vec<u8>>) -> Message {
    Message::response(200).with_body(body)
}

fn redirect(to: &str) -> Message {
    Message::response(302).with("location", to).with_body("")
}

/// Runs the release script on a program, in a folder of its own.
fn pack(program: &[u8], options: &[&str]) -> (Output, TempDir) {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("a program"), program).unwrap();
    let mut script = Command::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("scripts/release.sh"));
    script.args(["--binary", "a program", "--out", "the files"]).args(options).current_dir(folder.path());
    (script.output().unwrap(), folder)
}

#[derive(Clone)]
struct Release {
    tag: String,
    name: String,
    archive: Vec<u8>,
    checksum: String,
}

impl Release {
    fn of(program: &[u8], version: &str) -> Self {
        let tag = format!("v{version}");
        let (output, folder) = pack(program, &["--tag", &tag]);
        assert!(output.status.success(), "{}", text(&output.stderr));
        let file = folder.path().join(text(&output.stdout).trim());
        let checksum = fs::read_to_string(file.with_added_extension("sha256")).unwrap();
        let name = file.file_name().unwrap().display().to_string();
        Self { tag, name, archive: fs::read(file).unwrap(), checksum }
    }

    /// A script stands in for the binary, which takes seconds to pack.
    fn small() -> Self {
        Self::of(b"#!/bin/sh\necho trommel 90.0.0\n", "90.0.0")
    }

    /// With other bytes, and a checksum that fits them.
    fn holding(&self, archive: Vec<u8>) -> Self {
        let checksum = Sha256::digest(&archive).iter().map(|byte| format!("{byte:02x}")).collect();
        Self { archive, checksum, ..self.clone() }
    }

    /// With one file, whose header says that it has `size` bytes.
    fn holding_file(&self, path: &str, size: usize, content: &[u8]) -> Self {
        let mut header = tar::Header::new_gnu();
        header.set_size(size as u64);
        let mut builder = tar::Builder::new(Vec::new());
        builder.append_data(&mut header, path, content).unwrap();
        self.holding(gzip(&builder.into_inner().unwrap()))
    }

    fn holding_program(&self, program: &str) -> Self {
        self.holding_file("folder/trommel", program.len(), program.as_bytes())
    }

    fn description(&self, github: &Upstream) -> Value {
        let asset = |name: &str, size: usize| {
            let url = format!("{}/owner/trommel/releases/download/{}/{name}", github.url(), self.tag);
            json!({"name": name, "size": size, "state": "uploaded", "browser_download_url": url})
        };
        let assets = [
            asset(&self.name, self.archive.len()),
            asset(&format!("{}.sha256", self.name), self.checksum.len()),
            asset("trommel-90.0.0-windows-x86_64.tar.gz", 1),
        ];
        json!({"tag_name": self.tag, "draft": false, "prerelease": false, "body": null, "assets": assets})
    }
}

/// A copy of the binary, alone in its folder. Like the real one, `github` redirects downloads to `storage`.
struct Installed {
    home: TempDir,
    binary: PathBuf,
    github: Upstream,
    storage: Upstream,
}

impl Installed {
    fn new() -> Self {
        let home = TempDir::new().unwrap();
        let binary = home.path().join("my programs/trommel");
        fs::create_dir(binary.parent().unwrap()).unwrap();
        // A file that this process wrote could still be open in another test's child, and would then not run.
        assert!(Command::new("cp").arg(BINARY).arg(&binary).status().unwrap().success());
        Self { home, binary, github: Upstream::start(), storage: Upstream::start() }
    }

    fn command(&self, program: &Path, arguments: &[&str]) -> Command {
        let mut command = Command::new(program);
        command.args(arguments).env_clear().env("HOME", self.home.path()).current_dir(self.home.path());
        command.env("TROMMEL_UPDATE__URL", self.github.url() + LATEST);
        command
    }

    fn describe(&self, release: &Release) {
        self.github.reply(ok(release.description(&self.github).to_string()));
    }

    /// Everything but the archive's own bytes.
    fn announce(&self, release: &Release) {
        self.describe(release);
        for file in ["checksum", "archive"] {
            self.github.reply(redirect(&format!("{}/{file}?sig=a%2Bb%3D&se=1", self.storage.url())));
        }
        self.storage.reply(ok(release.checksum.as_str()));
    }

    fn offer(&self, release: &Release) {
        self.announce(release);
        self.storage.reply(ok(release.archive.as_slice()));
    }

    /// The name, identity and size of each file beside the binary.
    fn files(&self) -> Vec<(PathBuf, u64, u64)> {
        let entries = fs::read_dir(self.binary.parent().unwrap()).unwrap().map(Result::unwrap);
        entries.map(|it| (it.path(), it.metadata().unwrap().ino(), it.metadata().unwrap().len())).collect()
    }

    #[track_caller]
    fn says(&self, arguments: &[&str]) -> String {
        let output = self.command(&self.binary, arguments).output().unwrap();
        assert!(output.status.success(), "{}", text(&output.stderr));
        text(&output.stdout)
    }

    /// The update fails for this cause, and leaves the old binary and nothing else.
    #[track_caller]
    fn refuses(&self, cause: &str) {
        let before = self.files();
        let output = self.command(&self.binary, &["update"]).output().unwrap();
        assert!(text(&output.stderr).contains(cause), "not {cause:?}: {}", text(&output.stderr));
        assert_eq!(output.status.code(), Some(1));
        assert_eq!(self.files(), before);
        assert_eq!(self.says(&["--version"]), format!("trommel {OWN}\n"));
    }
}

#[test]
fn the_binary_is_replaced_by_the_scripts_archive_of_a_newer_one() {
    // The real binary, with a higher version of the same length written into it.
    let newer = OWN.replace(|it: char| it.is_ascii_digit(), "9");
    let mut program = fs::read(BINARY).unwrap();
    for at in memchr::memmem::find_iter(&program, OWN).collect::<Vec<_>>() {
        program[at..at + OWN.len()].copy_from_slice(newer.as_bytes());
    }
    let (installed, release) = (Installed::new(), Release::of(&program, &newer));
    installed.offer(&release);
    assert!(installed.says(&["update"]).contains(&format!("from {OWN} to {newer}")));
    assert!(fs::read(&installed.binary).unwrap() == program);
    assert_eq!(installed.files().len(), 1);

    let asked = installed.github.take();
    let download = format!("/owner/trommel/releases/download/v{newer}/{}", release.name);
    assert_eq!(asked.iter().map(Message::path).collect::<Vec<_>>(), [LATEST, &format!("{download}.sha256"), &download]);
    // GitHub refuses a request without a user agent, and its storage one whose signature has changed.
    assert_eq!(asked[0].header("user-agent"), Some(format!("trommel/{OWN}").as_str()));
    assert_eq!(installed.storage.take()[1].path(), "/archive?sig=a%2Bb%3D&se=1");

    installed.describe(&release);
    assert!(installed.says(&["update"]).starts_with(&format!("trommel {newer} is up to date")));
}

#[test]
fn a_link_stays_a_link_and_the_binary_keeps_its_permissions() {
    let (installed, release) = (Installed::new(), Release::small());
    let link = installed.home.path().join("link");
    symlink(&installed.binary, &link).unwrap();
    fs::set_permissions(&installed.binary, fs::Permissions::from_mode(0o750)).unwrap();
    // As a tool on Windows would save it.
    installed.offer(&Release { checksum: format!("\u{feff}{}\r\n", release.checksum[..64].to_uppercase()), ..release });
    assert!(installed.command(&link, &["update"]).output().unwrap().status.success());
    assert!(link.is_symlink());
    assert_eq!(installed.says(&["--version"]), "trommel 90.0.0\n");
    assert_eq!(installed.binary.metadata().unwrap().mode() & 0o777, 0o750);
}

#[test]
fn the_service_is_restarted_after_the_swap() {
    for (exit_code, said) in [(0, "The service is restarting"), (1, "is now 90.0.0, but `trommel service install`")] {
        let (installed, release) = (Installed::new(), Release::small());
        let home = installed.home.path();
        fs::create_dir_all(home.join(".config/systemd/user")).unwrap();
        let unit = format!("[Service]\nExecStart=trommel serve --data-dir {:?}\n", home.join("data"));
        fs::write(home.join(".config/systemd/user/trommel.service"), unit).unwrap();
        // The stand-in for systemctl notes what it is told, and which version it would start.
        let script = format!("#!/bin/sh\necho $* $('my programs/trommel' --version) >>told; exit {exit_code}");
        let write = ["-c", r#"echo "$0" >systemctl; chmod +x systemctl"#, &script];
        assert!(Command::new("sh").args(write).current_dir(home).status().unwrap().success());
        let mut update = installed.command(&installed.binary, &["update", "--data-dir"]);
        update.arg(home.join("data")).env("PATH", home);

        installed.offer(&Release { checksum: "0".repeat(64), ..release.clone() });
        assert!(!update.output().unwrap().status.success() && !home.join("told").exists());
        installed.offer(&release);
        let output = update.output().unwrap();
        assert_eq!(output.status.code(), Some(exit_code));
        assert!(text(&[output.stdout, output.stderr].concat()).contains(said));
        let told = fs::read_to_string(home.join("told")).unwrap();
        assert!(told.ends_with("restart trommel.service trommel 90.0.0\n"), "{told}");
    }
}

#[test]
fn a_check_or_a_release_that_is_not_newer_downloads_nothing() {
    let (installed, release) = (Installed::new(), Release::small());
    let before = installed.files();
    installed.describe(&release);
    assert!(installed.says(&["update", "--check"]).starts_with("trommel 90.0.0 is available"));
    installed.github.take_one();
    for tag in ["v0.0.10".to_owned(), OWN.to_owned(), format!("v{OWN}-0"), format!("v{OWN}+again")] {
        installed.describe(&Release { tag, ..release.clone() });
        assert!(installed.says(&["update"]).starts_with(&format!("trommel {OWN} is up to date")));
        installed.github.take_one();
    }
    assert_eq!(installed.files(), before);
}

#[test]
fn without_an_address_it_says_so() {
    let setup = crate::support::Setup::new();
    for arguments in [&["update"][..], &["update", "--check"]] {
        let output = setup.command(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(1));
        assert!(text(&output.stderr).contains("there is no address to update from"));
    }
}

#[test]
fn a_server_never_asks_for_releases() {
    let github = Upstream::start();
    let mut proxy = crate::support::Setup::new().env("TROMMEL_UPDATE__URL", github.url() + LATEST).start();
    proxy.admin("status");
    proxy.terminate();
    proxy.wait();
    assert_eq!(github.connections(), 0);
}

#[test]
fn a_bad_tag_or_description_is_refused() {
    let (installed, release) = (Installed::new(), Release::small());
    for tag in ["nightly", "", "v90", "v90.0.0/../x", "v99999999999999999999.0.0"] {
        installed.describe(&Release { tag: tag.to_owned(), ..release.clone() });
        installed.refuses("is not a version like v1.2.3");
    }
    let edited = |pointer: &str, value: Value| {
        let mut description = release.description(&installed.github);
        *description.pointer_mut(pointer).unwrap() = value;
        ok(description.to_string())
    };
    for (answer, cause) in [
        (Message::response(404).with_body("{}"), "it answered 404"),
        (Message::response(403).with_body("{}"), "it answered 403"),
        (ok("<!DOCTYPE html>"), "does not describe a release"),
        (edited("/assets/0/name", json!("other")), &format!("has no {};", release.name)),
        (edited("/assets/1/name", json!("other")), &format!("has no {}.sha256;", release.name)),
        (edited("/assets/0/size", json!((128 << 20) + 1)), "larger than 128 MiB"),
        (ok(" ".repeat((1 << 20) + 1)), "larger than 1048576 bytes"),
    ] {
        installed.github.reply(answer);
        installed.refuses(cause);
    }
}

#[test]
fn redirects_end_and_never_lead_to_plain_http_elsewhere() {
    let installed = Installed::new();
    (0..6).for_each(|_| installed.github.reply(redirect(LATEST)));
    installed.refuses("redirects without end");
    // This leads to the stand-in too, but is not a loopback address.
    let elsewhere = installed.storage.url().replace("127.0.0.1", "0.0.0.0");
    installed.describe(&Release::small());
    installed.github.reply(redirect(&elsewhere));
    installed.refuses("http://0.0.0.0 is not an https address");
    assert_eq!(installed.storage.connections(), 0);
}

#[test]
fn a_bad_checksum_archive_or_binary_is_refused() {
    let (installed, release) = (Installed::new(), Release::small());
    for (release, cause) in [
        (Release { checksum: "0".repeat(64), ..release.clone() }, "does not match its checksum"),
        (release.holding(b"<!DOCTYPE html>".to_vec()), "cannot unpack the archive"),
        (release.holding(gzip(&[b'x'; 2000])), "cannot unpack the archive"),
        (release.holding(release.archive[..40].to_vec()), "cannot unpack the archive"),
        (release.holding_file("folder/other", 1, b"x"), "no file named trommel"),
        (release.holding_file("folder/trommel", 9000, b"x"), "ends in the middle of trommel"),
        (release.holding_file("folder/trommel", 513 << 20, b"x"), "more than 512 MiB"),
        (release.holding_program("#!/no/such/loader\n"), "does not run here"),
        (release.holding_program("#!/bin/sh\necho GLIBC_9 not found >&2; exit 1"), "GLIBC_9 not found"),
        (release.holding_program("#!/bin/sh\necho trommel 0.0.1"), "calls itself \"trommel 0.0.1\""),
    ] {
        installed.offer(&release);
        installed.refuses(cause);
    }
    for (checksum, cause) in [("Not Found".to_owned(), "no SHA-256 checksum"), ("0".repeat(5000), "larger than 4096")] {
        installed.describe(&release);
        installed.github.reply(ok(checksum));
        installed.refuses(cause);
    }
}

#[test]
fn a_download_that_is_cut_or_too_long_is_refused() {
    let (installed, release) = (Installed::new(), Release::small());
    // With a length, and as a body that ends with its connection.
    for head in [Message::response(200).with("content-length", release.archive.len()), Message::response(200)] {
        installed.announce(&release);
        let (wire, half) = (installed.storage.hand_over(), release.archive[..release.archive.len() / 2].to_vec());
        let server = std::thread::spawn(move || wire().send(&Message { body: half, ..head }));
        installed.refuses("cut short");
        server.join().unwrap();
    }
    installed.announce(&release);
    installed.storage.reply(ok(release.archive.repeat(2)));
    installed.refuses(&format!("larger than {} bytes", release.archive.len()));
}

#[test]
fn ctrl_c_removes_the_staged_binary() {
    let installed = Installed::new();
    let before = installed.files();
    installed.offer(&Release::small().holding_program("#!/bin/sh\n: >started; exec /bin/sleep 50"));
    let update = installed.command(&installed.binary, &["update"]).stderr(Stdio::piped()).spawn().unwrap();
    eventually("the staged binary runs", || installed.home.path().join("started").exists());
    assert_eq!(installed.files().len(), 2);
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", update.id())]).status().unwrap().success());
    assert!(text(&update.wait_with_output().unwrap().stderr).contains("interrupted"));
    assert_eq!(installed.files(), before);
}

#[test]
fn the_script_packs_nothing_that_would_be_refused() {
    for (program, options, cause) in [
        ("#!/bin/sh\necho trommel 1.0.0", &["--tag", "v1.0.1"][..], "the tag is v1.0.1, but the version is 1.0.0"),
        ("#!/bin/sh\necho trommel 1.0.0", &["--tag"], "lacks its value"),
        ("#!/bin/sh\necho other 1.0.0", &[], "is not trommel"),
        ("#!/bin/sh\nexit 1", &[], "does not run"),
    ] {
        let (output, folder) = pack(program.as_bytes(), options);
        assert!(!output.status.success() && text(&output.stderr).contains(cause), "{}", text(&output.stderr));
        assert!(!folder.path().join("the files").exists());
    }
}
