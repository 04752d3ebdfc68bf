//! What `attach` has changed in an agent's file, and how that is undone.
//!
//! The record lies in the agent's own folder, so that `detach` needs nothing of trommel's: no server, no settings,
//! and no data directory.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::address::is_at;
use crate::agents::RECORD;
use crate::edit::undo::{Setting, Undo};
use crate::edit::{HEADER, Syntax, lookup};
use crate::files;

/// Attachments of version 0 have no pins. A script never has any.
const VERSION: u32 = 1;

/// What an agent is attached to.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Server {
    Local(SocketAddr),
    Team(Url),
}

impl Server {
    pub fn local(&self) -> Option<SocketAddr> {
        if let Self::Local(address) = self { Some(*address) } else { None }
    }

    pub fn serves(&self, url: &Url) -> bool {
        match self {
            Self::Local(address) => is_at(url, *address),
            Self::Team(_) => url.as_str().starts_with(&format!("{self}/via/")),
        }
    }
}

impl std::fmt::Display for Server {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Local(address) => write!(formatter, "http://{address}"),
            Self::Team(url) => formatter.write_str(url.as_str().trim_end_matches('/')),
        }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Record {
    #[serde(default)]
    version: u32,
    /// Within the agent's folder.
    pub file: String,
    pub server: Server,
    /// How many of the folders around the file were made for it.
    pub folders: usize,
    #[serde(flatten)]
    undo: Undo,
}

impl Record {
    pub fn path(folder: &Path) -> PathBuf {
        folder.join(RECORD)
    }

    pub fn read(folder: &Path) -> anyhow::Result<Option<Self>> {
        let path = Self::path(folder);
        let text = files::text(&path)?;
        let advice = "delete it, and take trommel's address out of the agent's settings by hand";
        let record = path.exists().then(|| serde_json::from_str(&text)).transpose();
        record.with_context(|| format!("{} is damaged; {advice}", path.display()))
    }

    /// The record and the text of a file with `settings` in it. Its `earlier` record may have left some there.
    pub fn make(
        file: &str,
        text: Option<&str>,
        earlier: Option<&Self>,
        server: &Server,
        settings: Vec<Setting>,
    ) -> anyhow::Result<(Self, String)> {
        let (mut own, mut wanted) = (text.map(str::to_owned), Vec::new());
        if let Some(earlier) = earlier {
            own = earlier.undo(text)?;
            wanted = earlier.still_held(text, server)?;
            // Only a provider that is not in use just now keeps what was written for it.
            let table = |key: &[String]| key.split_last().map(|(_, table)| table.to_vec());
            wanted.retain(|(key, _)| !settings.iter().any(|(new, _)| table(new) == table(key)));
        }
        wanted.extend(settings);

        let syntax = Syntax::of(file);
        let is_foreign = syntax == Syntax::Generated && own.as_ref().is_some_and(|own| !own.starts_with(HEADER));
        ensure!(!is_foreign, "trommel did not write this file; move it away first");
        let (undo, after) = Undo::put(syntax, own.as_deref(), text, wanted)?;
        Ok((Self { version: VERSION, file: file.to_owned(), server: server.clone(), folders: 0, undo }, after))
    }

    pub fn undo(&self, text: Option<&str>) -> anyhow::Result<Option<String>> {
        self.undo.apply(Syntax::of(&self.file), text)
    }

    pub fn is_outdated(&self) -> bool {
        self.version < VERSION && Syntax::of(&self.file) != Syntax::Generated
    }

    /// What was written at a key.
    pub fn value(&self, key: &[String]) -> Option<&str> {
        self.undo.edits.iter().find(|edit| edit.key == key)?.new.as_str()
    }

    /// The edits that the file still holds, for a server that may have moved.
    fn still_held(&self, text: Option<&str>, server: &Server) -> anyhow::Result<Vec<Setting>> {
        // A team's server has other names for upstreams, and a token that no other may get.
        if self.server.local().and(server.local()).is_none() {
            return Ok(Vec::new());
        }
        let settings = Syntax::of(&self.file).parse(text)?;
        let [from, to] = [&self.server, server].map(|server| format!("{server}/"));
        let held: Vec<_> =
            self.undo.edits.iter().filter(|edit| lookup(&settings, &edit.key) == Some(&edit.new)).collect();
        // The other edits were made for an upstream that the user has since replaced.
        if !held.iter().any(|edit| edit.new.as_str().is_some_and(|new| new.contains(&from))) {
            return Ok(Vec::new());
        }
        let moved = |value: &Value| value.as_str().map_or(value.clone(), |text| text.replace(&from, &to).into());
        Ok(held.into_iter().map(|edit| (edit.key.clone(), moved(&edit.new))).collect())
    }
}
