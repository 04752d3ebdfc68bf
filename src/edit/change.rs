//! Changes to other programs' files: each is atomic, and either all are made or none.

use std::fs::{self, Metadata, OpenOptions};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail};

const BOM: &str = "\u{feff}";
/// A longer chain is taken for a loop.
const MOST_LINKS: usize = 40;

/// A text of `None` stands for no file.
pub struct Change {
    file: PathBuf,
    before: Option<String>,
    after: Option<String>,
    metadata: Option<Metadata>,
}

impl Change {
    /// Writes nothing. `edit` never sees a byte order mark.
    pub fn plan(
        file: &Path,
        edit: impl FnOnce(Option<&str>) -> anyhow::Result<Option<String>>,
    ) -> anyhow::Result<Self> {
        let plan = || {
            let file = follow(file)?;
            let before = read(&file)?;
            let bom = if before.as_ref().is_some_and(|text| text.starts_with(BOM)) { BOM } else { "" };
            let after = edit(before.as_ref().map(|text| &text[bom.len()..]))?.map(|text| format!("{bom}{text}"));
            anyhow::Ok(Self { metadata: fs::metadata(&file).ok(), file, before, after })
        };
        plan().with_context(|| format!("cannot edit {}", file.display()))
    }

    pub fn is_needed(&self) -> bool {
        self.before != self.after
    }

    /// The change that takes this one back, once it is made.
    pub fn reversed(self) -> Self {
        Self { before: self.after, after: self.before, ..self }
    }

    /// Notes the folders that it makes in `made`, outermost first.
    fn make(&self, made: &mut Vec<PathBuf>) -> anyhow::Result<()> {
        // A rename would get round this, but the user has said that the file is not to change.
        if self.metadata.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
            bail!("it is read-only");
        }
        let is_missing = |folder: &&Path| !folder.exists();
        for folder in self.file.ancestors().skip(1).take_while(is_missing).collect::<Vec<_>>().into_iter().rev() {
            fs::create_dir(folder)?;
            made.push(folder.to_owned());
        }
        self.swap(&self.before, &self.after)
    }

    fn swap(&self, from: &Option<String>, to: &Option<String>) -> anyhow::Result<()> {
        let check = || {
            // Claude Code rewrites its file as it runs.
            anyhow::ensure!(read(&self.file)? == *from, "another program has just changed it; try again");
            Ok(())
        };
        let Some(text) = to else { return check().and_then(|()| Ok(fs::remove_file(&self.file)?)) };
        let draft = self.file.with_extension(format!("trommel-{}", std::process::id()));
        let replace = || {
            self.write(&draft, text)?;
            check()?;
            anyhow::Ok(fs::rename(&draft, &self.file)?)
        };
        replace().inspect_err(|_| drop(fs::remove_file(&draft)))
    }

    fn write(&self, draft: &Path, text: &str) -> io::Result<()> {
        let mut options = OpenOptions::new();
        // These files come to hold keys.
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let mut file = options.write(true).create_new(true).open(draft)?;
        file.write_all(text.as_bytes())?;
        if let Some(metadata) = &self.metadata {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Under sudo the file would become root's. Others may lack the right, and rarely need it.
                fchown(&file, Some(metadata.uid()), Some(metadata.gid())).ok();
            }
            file.set_permissions(metadata.permissions())?;
        }
        file.sync_all()
    }
}

pub fn apply(changes: &[Change]) -> anyhow::Result<()> {
    let needed: Vec<_> = changes.iter().filter(|change| change.is_needed()).collect();
    let mut folders = Vec::new();
    for (index, change) in needed.iter().enumerate() {
        let Err(error) = change.make(&mut folders) else { continue };
        let undo = |done: &&Change| {
            let error = done.swap(&done.after, &done.before).err()?;
            Some(format!("{} could not be put back ({error})", done.file.display()))
        };
        let stuck: Vec<_> = needed[..index].iter().rev().filter_map(undo).collect();
        for folder in folders.iter().rev() {
            fs::remove_dir(folder).ok();
        }
        let state = if stuck.is_empty() { "nothing was changed".to_owned() } else { stuck.join("; ") };
        bail!("{state}: cannot write {}: {error}", change.file.display());
    }
    Ok(())
}

/// Where a link leads, even if nothing is there yet. A rename over the link itself would cut it.
fn follow(file: &Path) -> anyhow::Result<PathBuf> {
    let mut file = std::path::absolute(file)?;
    for _ in 0..MOST_LINKS {
        let Ok(target) = fs::read_link(&file) else { return Ok(file) };
        file.pop();
        file.push(target);
    }
    bail!("its links form a loop")
}

fn read(file: &Path) -> io::Result<Option<String>> {
    match fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        text => text.map(Some),
    }
}
