//! Whether the service is installed, runs, and is of this program's version.

use std::net::SocketAddr;
use std::path::Path;

use anyhow::{anyhow, ensure};
use awc::http::Method;
use serde_json::Value;
use trommel_io::net::Client;

use super::findings::{Findings, Level};
use super::{HOURS, reach};
use crate::autostart;
use crate::server::running;
use crate::settings::Loaded;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Returns the status as the server gives it, since only the server knows its newest requests and its own judge.
pub fn check(
    findings: &mut Findings,
    data_dir: &Path,
    address: Option<SocketAddr>,
    loaded: Option<&Loaded>,
) -> Option<Value> {
    let mut say = |level, text: String| findings.add(level, "Service", text);
    let is_installed = autostart::is_installed(data_dir);
    match (is_installed, address) {
        (true, Some(_)) => say(Level::Ok, "installed".into()),
        (true, None) => say(Level::Broken, "installed, but not running; `trommel service status` says why".into()),
        (false, Some(_)) => {
            say(Level::Note, "not installed, so nothing restarts the server; `trommel service install` does".into());
        }
        (false, None) => say(
            Level::Note,
            "not installed, and no server runs; start one with `trommel service install` or `trommel serve`".into(),
        ),
    }
    let address = address?;
    loaded.and_then(running::restart_advice).into_iter().for_each(|advice| say(Level::Warning, advice));
    match actix::System::new().block_on(status(address, loaded?)) {
        Ok(None) => say(Level::Note, format!("it runs at http://{address}, with a token that this shell lacks")),
        Ok(Some(status)) if status["version"] == VERSION => {
            say(Level::Ok, format!("version {VERSION} runs at http://{address}"));
            return Some(status);
        }
        Ok(Some(status)) => {
            let other = status["version"].as_str().unwrap_or("unknown");
            let advice = "restart it, which `trommel service install` does";
            say(Level::Broken, format!("version {other} runs at http://{address}, but this is {VERSION}; {advice}"));
        }
        Err(error) => say(Level::Broken, format!("the server at http://{address} {error}")),
    }
    None
}

/// `None` if the server has another token.
async fn status(address: SocketAddr, loaded: &Loaded) -> anyhow::Result<Option<Value>> {
    let url = format!("http://{address}/admin/api/status?hours={HOURS}").parse()?;
    let mut request = Client::new(&loaded.network).own_request(Method::GET, &url).timeout(reach::PATIENCE);
    if let Some(token) = loaded.settings.access.admin_token.get() {
        request = request.bearer_auth(token);
    }
    let mut response = request.send().await.map_err(|error| anyhow!("does not answer ({error}); restart it"))?;
    if response.status() == 401 {
        return Ok(None);
    }
    ensure!(response.status().is_success(), "answers {}; its log says why", response.status());
    response.json().await.map_err(|error| anyhow!("gives no status ({error}); restart it"))
}
