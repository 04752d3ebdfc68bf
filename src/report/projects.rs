//! Makes one project of a repository's worktrees.

use std::collections::HashMap;
use std::path::Path;

/// Agents make their worktrees in these folders of a repository, and delete them afterwards.
const WORKTREES: [&str; 4] = ["/.claude/worktrees/", "/.worktrees/", "\\.claude\\worktrees\\", "\\.worktrees\\"];

pub struct Projects {
    /// Whether the folders are this account's, so that they can be looked at.
    is_local: bool,
    known: HashMap<String, String>,
}

impl Projects {
    pub fn new(is_local: bool) -> Self {
        Self { is_local, known: HashMap::new() }
    }

    pub fn of(&mut self, folder: &str) -> String {
        let find = || {
            let by_name = WORKTREES.iter().find_map(|within| Some(folder.split_once(within)?.0.to_owned()));
            by_name.or_else(|| self.is_local.then(|| repository(Path::new(folder)))?).unwrap_or(folder.to_owned())
        };
        self.known.entry(folder.to_owned()).or_insert_with(find).clone()
    }
}

/// A worktree's `.git` is a file that names a folder within the repository's own.
fn repository(folder: &Path) -> Option<String> {
    let link = Some(folder.join(".git")).filter(|link| folder.is_absolute() && link.is_file())?;
    let own = folder.join(std::fs::read_to_string(link).ok()?.strip_prefix("gitdir:")?.trim());
    let shared = own.parent().filter(|all| all.ends_with("worktrees"))?.parent()?;
    let repository = if shared.ends_with(".git") { shared.parent()? } else { shared };
    Some(repository.canonicalize().unwrap_or(repository.to_owned()).to_string_lossy().into_owned())
}
