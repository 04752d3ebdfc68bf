//! `trommel service`: has the system keep `trommel serve` running for this user.

mod definition;
mod manager;

use std::net::SocketAddr;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, bail};

use self::manager::Manager;
use crate::server::{self, running};
use crate::settings::{Environment, Loaded, Sources};
use crate::{agents, attach, private};

const TOKEN: &str = "TROMMEL_ACCESS__ADMIN_TOKEN";
/// The service runs all day, also while other people are logged in, so no settings file can make it trust them.
const DISTRUST: (&str, &str) = ("TROMMEL_ACCESS__TRUST_LOOPBACK", "false");
/// A server that is stopping takes no new request. So the service gets this long to finish its streams, and not the
/// hour that `serve` would take. Agents retry for longer than this.
const STOP_SECONDS: u64 = 20;
/// For the service to start, or to stop.
const PATIENCE: Duration = Duration::from_secs(STOP_SECONDS + 5);

#[derive(Clone, Copy, clap::Subcommand)]
pub enum Action {
    /// Start the service now and at every login. Run it again after you change a setting
    Install,
    /// Stop the service and remove it. Your data stays
    Uninstall,
    /// Say whether it is running. The exit code is 1 if it is not
    Status,
}

/// Returns a report for the user.
pub fn run(sources: &Sources, action: Action) -> anyhow::Result<String> {
    match action {
        // What was kept is about to be replaced, and must neither hide a setting nor stand in the way.
        Action::Install => install(&Sources { ignores_service: true, ..sources.clone() }.load()?),
        // These two have to work when the settings do not load.
        Action::Uninstall => uninstall(&sources.data_dir()?),
        Action::Status => status(&sources.data_dir()?),
    }
}

/// Whether a service is installed for this data directory. It need not be running.
pub fn is_installed(data_dir: &Path) -> bool {
    manager_of(data_dir).is_some()
}

/// Asks for a restart, and does not wait for it. Returns false if no service is installed for this data directory.
pub fn restart(data_dir: &Path) -> anyhow::Result<bool> {
    Ok(manager_of(data_dir).map(Manager::restart).transpose()?.is_some())
}

fn manager_of(data_dir: &Path) -> Option<Manager> {
    Manager::installed().filter(|manager| manager.serves(data_dir))
}

fn install(loaded: &Loaded) -> anyhow::Result<String> {
    let (manager, data_dir) = (Manager::find()?, &loaded.data_dir);
    let (file, text) = (manager.file()?, definition::text(manager, loaded)?);
    let is_new = !is_installed(data_dir);
    if is_new {
        if file.exists() {
            bail!("{} is for another data folder; run `trommel service uninstall` first", file.display());
        }
        if let Some(address) = running::find(data_dir) {
            bail!("`trommel serve` is running on {address}; stop it, since the service takes its place");
        }
        loaded.check_server(server::bind(&loaded.settings.listen, "`listen` in trommel.toml")?.local_addr()?)?;
    }
    loaded.open_store()?;

    let mut variables = Environment::of_shell();
    let carried = Vec::from_iter(variables.keys().map(String::as_str)).join(", ");
    // Scripts may hold a token that was kept, so only one that the user chooses takes its place.
    if !loaded.has_chosen_token() {
        variables.extend(Environment::of_service(data_dir).ok().and_then(|mut kept| kept.remove_entry(TOKEN)));
    }
    // Here too, since `attach` has to know, and a run's own proxy opens the same store.
    variables.insert(DISTRUST.0.to_owned(), DISTRUST.1.to_owned());
    let kept = Environment::service_file(data_dir);
    private::write(&kept, &toml::to_string(&variables)?)?;
    if let Err(error) = private::write(&file, &text).and_then(|()| manager.start(data_dir)) {
        if is_new {
            manager.stop().ok();
            std::fs::remove_file(&file).ok();
            std::fs::remove_file(&kept).ok();
        }
        return Err(error.context("the service was not installed; `trommel run` and `trommel serve` need none"));
    }
    let address = wait_for(|| running::accepting(data_dir))
        .with_context(|| format!("the service is installed, but has not started; see {}", manager.log(data_dir)))?;

    let mut report = vec![describe(manager, address, data_dir)?];
    if !carried.is_empty() {
        report.push(format!(
            "A service does not see your shell's variables, so these were copied to {}: {carried}",
            kept.display()
        ));
    }
    let agents = agents::list(attach::PROGRAMS, ", ").replacen(", ", "` (or ", 1);
    report.push(format!("Next, send your agent's requests through it: `trommel attach {agents})."));
    Ok(report.join("\n"))
}

fn uninstall(data_dir: &Path) -> anyhow::Result<String> {
    let Some(manager) = Manager::installed() else { return Ok("No service is installed.".to_owned()) };
    let (file, is_own) = (manager.file()?, manager.serves(data_dir));
    // The file goes even so, or the service would be back at the next login.
    let stopped = manager.stop();
    std::fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))?;
    manager.forget();
    if is_own {
        std::fs::remove_file(Environment::service_file(data_dir)).ok();
    }
    let mut report = format!("Removed {}. Your data stays.\n", file.display());
    if let Err(error) = stopped {
        report += &format!("The service may run until you log out: {error:#}\n");
    }
    Ok(report + "An agent that is still attached cannot reach its model until you run `trommel detach`.")
}

fn status(data_dir: &Path) -> anyhow::Result<String> {
    match (Manager::installed(), running::accepting(data_dir)) {
        (None, None) => {
            Manager::find().context("no service is installed")?;
            bail!("no service is installed; run `trommel service install`")
        }
        (None, Some(address)) => bail!("no service is installed, but `trommel serve` is running on {address}"),
        (Some(manager), _) if !manager.serves(data_dir) => {
            bail!("the service uses another data folder; pass the --data-dir in {}", manager.file()?.display())
        }
        (Some(manager), None) => bail!(
            "the service is installed, but is not running; see {}, and start it with `trommel service install`",
            manager.log(data_dir)
        ),
        (Some(manager), Some(address)) => describe(manager, address, data_dir),
    }
}

fn describe(manager: Manager, address: SocketAddr, data_dir: &Path) -> anyhow::Result<String> {
    let (file, log, data) = (manager.file()?, manager.log(data_dir), data_dir.display());
    Ok(format!(
        "The service is running on http://{address}\nAdmin page  `trommel admin`\nDefinition  {}\nLog         {log}\n\
         Data        {data}",
        file.display()
    ))
}

fn wait_for<T>(look: impl Fn() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        match look() {
            None if start.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(50)),
            found => return found,
        }
    }
}
