//! Puts an archive's binary in the place of the running one.

use std::env::consts::EXE_SUFFIX;
use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use flate2::read::GzDecoder;
use semver::Version;

const MAX_UNPACKED_MIB: u64 = 512;
/// A virus scanner may read a new program before it lets it start.
const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Gives the path that was replaced. A link to the binary stays a link.
pub async fn replace_self(archive: &[u8], version: &Version) -> anyhow::Result<PathBuf> {
    let own = std::env::current_exe().and_then(fs::canonicalize).context("cannot tell where this program is")?;
    tokio::select! {
        // Caught before a file is staged, so that Ctrl-C removes the file.
        biased;
        Ok(()) = tokio::signal::ctrl_c() => bail!("the update was interrupted"),
        replaced = replace(&own, archive, version) => replaced?,
    }
    Ok(own)
}

async fn replace(own: &Path, archive: &[u8], version: &Version) -> anyhow::Result<()> {
    // Only a rename within one file system is atomic.
    let folder = own.parent().context("this program is in no folder")?;
    let unwritable = |error: io::Error| {
        anyhow!("cannot write to {} ({error}); update as the user who installed trommel", folder.display())
    };
    let staged = tempfile::Builder::new().prefix(".trommel-update-").suffix(EXE_SUFFIX).tempfile_in(folder);
    let mut staged = staged.map_err(unwritable)?;
    unpack(archive, staged.as_file_mut()).context("cannot unpack the archive")?;
    staged.as_file().set_permissions(fs::metadata(own)?.permissions()).map_err(unwritable)?;
    staged.as_file().sync_all().map_err(unwritable)?;
    // A file cannot be run while it is open for writing.
    let staged = staged.into_temp_path();
    try_out(&staged, version).await?;

    // Windows lets a running program be moved aside, but not replaced.
    #[cfg(windows)]
    let swapped = self_replace::self_replace(&staged);
    #[cfg(not(windows))]
    let swapped = staged.persist(own).map_err(io::Error::from);
    swapped.map_err(unwritable)
}

/// Copies the binary alone, so no path in the archive ever reaches the file system.
fn unpack(archive: &[u8], into: &mut File) -> anyhow::Result<()> {
    let name = format!("trommel{EXE_SUFFIX}");
    let mut archive = tar::Archive::new(GzDecoder::new(archive).take(MAX_UNPACKED_MIB << 20));
    for entry in archive.entries()? {
        let mut entry = entry?;
        let end = entry.raw_file_position().saturating_add(entry.size());
        ensure!(end <= MAX_UNPACKED_MIB << 20, "it holds more than {MAX_UNPACKED_MIB} MiB");
        if entry.header().entry_type().is_file() && entry.path()?.ends_with(&name) {
            ensure!(io::copy(&mut entry, into)? == entry.size(), "it ends in the middle of {name}");
            return Ok(());
        }
    }
    bail!("it holds no file named {name}")
}

async fn try_out(program: &Path, version: &Version) -> anyhow::Result<()> {
    let fails = |cause: String| anyhow!("the new binary does not run here ({cause}); build it from its source instead");
    let mut command = tokio::process::Command::new(program);
    command.arg("--version").stdin(Stdio::null()).kill_on_drop(true);
    let output = tokio::time::timeout(START_TIMEOUT, command.output()).await;
    let output = output.map_err(|_| fails("it hangs".to_owned()))?.map_err(|error| fails(error.to_string()))?;
    let first_line = |bytes| String::from_utf8_lossy(bytes).lines().next().unwrap_or_default().to_owned();
    if !output.status.success() {
        return Err(fails(format!("{}, {:?}", output.status, first_line(&output.stderr))));
    }
    let said = first_line(&output.stdout);
    ensure!(
        said == format!("trommel {version}"),
        "the binary of release {version} calls itself {said:?}; tell the release's publisher"
    );
    Ok(())
}
