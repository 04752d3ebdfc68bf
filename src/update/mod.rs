//! `trommel update`. Nothing else asks for releases, and nothing does so in the background.

mod install;
mod release;

use anyhow::{Context, bail};
use indicatif::{ProgressBar, ProgressStyle};
use semver::Version;
use trommel_io::net::{BaseUrl, Client};

use self::release::Release;
use crate::autostart;
use crate::settings::Sources;

/// What `update.url` looks like.
const URL_FORM: &str = "https://api.github.com/repos/OWNER/REPOSITORY/releases/latest";

#[derive(clap::Args)]
pub struct Arguments {
    /// Only say whether there is a newer release
    #[arg(long)]
    check: bool,
}

pub fn run(sources: &Sources, arguments: Arguments) -> anyhow::Result<String> {
    let loaded = sources.load()?;
    let Some(BaseUrl(url)) = &loaded.settings.update.url else {
        bail!(
            "there is no address to update from, since trommel has no published releases yet; if you have a \
             repository with releases, set update.url (TROMMEL_UPDATE__URL) to {URL_FORM}"
        );
    };
    let own: Version = env!("CARGO_PKG_VERSION").parse()?;
    let system = actix::System::new();
    let client = system.block_on(async { Client::new(&loaded.network) });
    let release = system.block_on(Release::latest(&client, url))?;
    let latest = &release.version;
    if latest.cmp_precedence(&own).is_le() {
        return Ok(format!("trommel {own} is up to date; the latest release is {latest}"));
    }
    let archive = release.archive()?;
    if arguments.check {
        return Ok(format!("trommel {latest} is available, and this is {own}; `trommel update` installs it"));
    }

    let style = ProgressStyle::with_template("{wide_bar} {bytes} of {total_bytes}, {eta} left")?;
    let replaced = system.block_on(async {
        let bar = ProgressBar::new(archive.bytes() as u64).with_style(style);
        let bytes = archive.fetch(&client, |bytes| bar.inc(bytes as u64)).await;
        bar.finish_and_clear();
        install::replace_self(&bytes?, latest).await
    });
    let path = replaced.with_context(|| format!("trommel {own} stays installed"))?;
    let updated = format!("Updated {} from {own} to {latest}", path.display());
    let is_restarting = autostart::restart(&loaded.data_dir).with_context(|| {
        format!("{} is now {latest}, but `trommel service install` has to restart the service", path.display())
    })?;
    Ok(match is_restarting {
        true => format!("{updated}. The service is restarting."),
        false => format!("{updated}. A proxy that is already running keeps {own} until you restart it."),
    })
}
