//! A private PostgreSQL server on loopback.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use tempfile::TempDir;

pub const PASSWORD: &str = "planted-password-0123";

pub struct Postgres {
    programs: PathBuf,
    home: TempDir,
    port: u16,
    /// The user and group to run as, since PostgreSQL refuses root.
    owner: Option<[u32; 2]>,
}

impl Postgres {
    /// `None` where PostgreSQL is not installed, unless `CI_FULL` is set.
    pub fn start() -> Option<Self> {
        let Some(programs) = programs() else {
            assert!(std::env::var_os("CI_FULL").is_none(), "PostgreSQL is not installed");
            let test = std::thread::current().name().unwrap_or("a test").to_owned();
            // The test harness would swallow `eprintln!`.
            writeln!(std::io::stderr(), "skipped {test}: PostgreSQL's initdb is not on PATH").ok();
            return None;
        };
        let home = TempDir::new().unwrap();
        let id = |flag| output(Command::new("id").args([flag, "postgres"])).parse().unwrap();
        let owner = (home.path().metadata().unwrap().uid() == 0).then(|| ["-u", "-g"].map(id));
        if let Some([user, group]) = owner {
            chown(home.path(), Some(user), Some(group)).unwrap();
        }
        let server = Self { programs, home, port: free_port(), owner };
        fs::write(server.home.path().join("password"), PASSWORD).unwrap();
        server.run("initdb", "-D data -U trommel -A password --pwfile password -E UTF8 --no-locale --no-sync");
        server.configure(&format!(
            "port = {}\nlisten_addresses = '127.0.0.1'\nunix_socket_directories = ''\nfsync = off\nshared_buffers = 8MB",
            server.port
        ));
        server.resume();
        Some(server)
    }

    pub fn url(&self) -> String {
        format!("postgres://trommel:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    /// A statement's rows, one a line.
    pub fn sql(&self, statement: &str) -> String {
        output(self.command("psql").args(["-XAtq", "-c", statement, &self.url()]))
    }

    /// `mode` is `fast`, or `immediate` for a crash.
    pub fn stop(&self, mode: &str) {
        self.run("pg_ctl", &format!("stop -D data -m {mode}"));
    }

    pub fn resume(&self) {
        self.run("pg_ctl", "start -D data -l log");
    }

    /// Turns TLS on, with a certificate for 127.0.0.1 alone, and returns the file of the authority that signed it.
    pub fn offer_tls(&self) -> PathBuf {
        let new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let leaf = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE -CA ca.pem -CAkey ca.key";
        for arguments in [
            format!("{new} -subj /CN=authority -keyout ca.key -out ca.pem"),
            format!("{new} -subj /CN=server -keyout data/server.key -out data/server.crt {leaf}"),
        ] {
            output(self.as_owner(Command::new("openssl")).args(arguments.split(' ')));
        }
        self.configure("ssl = on");
        self.run("pg_ctl", "restart -D data -l log");
        self.home.path().join("ca.pem")
    }

    fn configure(&self, lines: &str) {
        let file = fs::File::options().append(true).open(self.home.path().join("data/postgresql.conf"));
        writeln!(file.unwrap(), "{lines}").unwrap();
    }

    fn run(&self, program: &str, arguments: &str) {
        output(self.command(program).args(arguments.split(' ')));
    }

    fn command(&self, program: &str) -> Command {
        self.as_owner(Command::new(self.programs.join(program)))
    }

    fn as_owner(&self, mut command: Command) -> Command {
        let path = std::env::var_os("PATH").unwrap_or_default();
        command.env_clear().env("PATH", path).env("LC_ALL", "C").current_dir(self.home.path());
        if let Some([user, group]) = self.owner {
            command.uid(user).gid(group);
        }
        command
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.command("pg_ctl").args(["stop", "-D", "data", "-m", "immediate"]).output().ok();
    }
}

/// The folder of the server's programs, which Debian keeps off `PATH`.
fn programs() -> Option<PathBuf> {
    let debian = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    std::env::split_paths(&std::env::var_os("PATH").unwrap_or_default())
        .chain(debian.map(|version| version.path().join("bin")))
        .find(|folder| ["initdb", "pg_ctl", "psql"].iter().all(|program| folder.join(program).is_file()))
}

/// Below the ports that the system hands out, so that no other test gets it while the server is stopped.
fn free_port() -> u16 {
    static TRIED: AtomicU32 = AtomicU32::new(0);
    let candidate = || 20_000 + ((std::process::id() * 16 + TRIED.fetch_add(1, Relaxed)) % 10_000) as u16;
    std::iter::repeat_with(candidate).find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).unwrap()
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().to_owned()
}
