//! The command with which another program starts this one. That may be in any folder and with few of the shell's
//! variables, so every path is spelled out.

use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

use crate::settings::Sources;

pub struct Invocation {
    pub command: String,
    pub args: Vec<String>,
}

impl Invocation {
    pub fn new(subcommand: &str, data_dir: Option<&Path>, sources: &Sources) -> anyhow::Result<Self> {
        let command = spell(&std::env::current_exe().context("cannot tell where this program is")?)?;
        let mut args = vec![subcommand.to_owned()];
        if let Some(directory) = data_dir {
            args.extend(["--data-dir".to_owned(), spell(directory)?]);
        }
        for (flag, file) in [("--config", &sources.config), ("--env-file", &sources.env_file)] {
            let Some(file) = file else { continue };
            // The server would refuse to start, and hosts hide the reason.
            ensure!(file.is_file(), "{flag}: there is no file {}", file.display());
            args.extend([flag.to_owned(), spell(file)?]);
        }
        Ok(Self { command, args })
    }
}

pub fn spell(path: &Path) -> anyhow::Result<String> {
    let path: PathBuf = std::path::absolute(path)?.components().collect();
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    let why = || format!("other programs need paths in UTF-8 and without control characters, unlike {path:?}");
    text.map(str::to_owned).with_context(why)
}
