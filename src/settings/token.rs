//! The admin's token that a server makes when the user has chosen none. Whoever can read the data directory has it.

use std::path::{Path, PathBuf};

use anyhow::Context;

use super::Loaded;
use super::layers::Source;
use crate::private;

pub const KEY: &str = "access.admin_token";

pub fn file(data_dir: &Path) -> PathBuf {
    data_dir.join("admin-token")
}

pub fn read(data_dir: &Path) -> anyhow::Result<Option<String>> {
    Ok(super::read_text(&file(data_dir), false)?.filter(|text| !text.trim().is_empty()))
}

impl Loaded {
    /// Servers that start together take turns, and so end up with the same token.
    pub fn make_token(&self) -> anyhow::Result<()> {
        let _turn = super::saved::lock(&self.data_dir)?;
        if read(&self.data_dir)?.is_none() {
            private::write(&file(&self.data_dir), &private::secret()).context("the admin's token cannot be stored")?;
        }
        Ok(())
    }

    /// Whether the admin's token is a setting of the user's.
    pub fn has_chosen_token(&self) -> bool {
        self.settings.access.admin_token.get().is_some() && self.layers.0[KEY].1 != Source::File(file(&self.data_dir))
    }
}
