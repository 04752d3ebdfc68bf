//! A release as GitHub's API describes it. The files' names are those that `scripts/release.sh` gives.

use std::env::consts::{ARCH, OS};

use anyhow::{Context, anyhow, ensure};
use semver::Version;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use trommel_io::net::Client;
use url::{Host, Url};

use super::URL_FORM;

/// GitHub allows notes of 125,000 characters, and describes each file in about 2 KiB.
const MAX_DESCRIPTION_BYTES: usize = 1 << 20;
const MAX_CHECKSUM_BYTES: usize = 4096;
/// The archive is held in memory, so that an interrupted download leaves nothing behind.
const MAX_ARCHIVE_MIB: usize = 128;

pub struct Release {
    pub version: Version,
    assets: Vec<Asset>,
}

#[derive(Deserialize)]
struct Description {
    tag_name: String,
    assets: Vec<Asset>,
}

#[derive(Deserialize)]
struct Asset {
    name: String,
    size: usize,
    browser_download_url: Url,
}

/// A release's files for this kind of machine.
pub struct Archive<'a> {
    file: &'a Asset,
    checksum: &'a Asset,
}

impl Release {
    pub async fn latest(client: &Client, url: &Url) -> anyhow::Result<Self> {
        let unreadable = |problem: String| {
            anyhow!("cannot read the latest release at {url}: {problem}; update.url should be like {URL_FORM}")
        };
        let body = client.download(url.clone(), MAX_DESCRIPTION_BYTES, check_address, |_| ()).await;
        let body = body.map_err(|problem| unreadable(problem.to_string()))?;
        let Description { tag_name, assets } = serde_json::from_slice(&body)
            .map_err(|error| unreadable(format!("the answer does not describe a release ({error})")))?;
        let version = tag_name.strip_prefix(['v', 'V']).unwrap_or(&tag_name).parse().map_err(|_| {
            anyhow!("the latest release's tag, {tag_name:?}, is not a version like v1.2.3; tell its publisher")
        })?;
        Ok(Self { version, assets })
    }

    pub fn archive(&self) -> anyhow::Result<Archive<'_>> {
        let find = |name: &str| {
            let asset = self.assets.iter().find(|asset| asset.name == name);
            asset.with_context(|| format!("release {} has no {name}; build it from its source instead", self.version))
        };
        let name = format!("trommel-{}-{OS}-{ARCH}.tar.gz", self.version);
        let file = find(&name)?;
        ensure!(file.size <= MAX_ARCHIVE_MIB << 20, "{name} is larger than {MAX_ARCHIVE_MIB} MiB; install it by hand");
        Ok(Archive { file, checksum: find(&format!("{name}.sha256"))? })
    }
}

impl Archive<'_> {
    pub fn bytes(&self) -> usize {
        self.file.size
    }

    /// The archive's bytes, once they have matched the checksum.
    pub async fn fetch(&self, client: &Client, progress: impl Fn(usize)) -> anyhow::Result<Vec<u8>> {
        let name = &self.file.name;
        let line = self.checksum.fetch(client, MAX_CHECKSUM_BYTES, |_| ()).await?;
        let line = String::from_utf8_lossy(&line);
        let expected = line.trim_start_matches('\u{feff}').split_whitespace().next().unwrap_or_default();
        ensure!(
            expected.len() == 64 && expected.bytes().all(|byte| byte.is_ascii_hexdigit()),
            "{name}.sha256 holds no SHA-256 checksum; tell the release's publisher"
        );
        let bytes = self.file.fetch(client, self.file.size, progress).await?;
        ensure!(bytes.len() == self.file.size, "the download of {name} was cut short; try again");
        let actual: String = Sha256::digest(&bytes).iter().map(|byte| format!("{byte:02x}")).collect();
        ensure!(
            actual.eq_ignore_ascii_case(expected),
            "{name} does not match its checksum; try again, and tell the release's publisher if it still does not"
        );
        Ok(bytes)
    }
}

impl Asset {
    async fn fetch(&self, client: &Client, max_bytes: usize, progress: impl Fn(usize)) -> anyhow::Result<Vec<u8>> {
        let bytes = client.download(self.browser_download_url.clone(), max_bytes, check_address, progress).await;
        bytes.map_err(|problem| anyhow!("cannot fetch {}: {problem}; try again later", self.name))
    }
}

/// The checksum comes the same way as the archive, so only TLS keeps others on the network from replacing both.
fn check_address(url: &Url) -> Result<(), String> {
    let is_local = match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        host => host == Some(Host::Domain("localhost")),
    };
    match url.scheme() {
        "https" => Ok(()),
        "http" if is_local => Ok(()),
        scheme => Err(format!("{scheme}://{} is not an https address", url.host_str().unwrap_or_default())),
    }
}
