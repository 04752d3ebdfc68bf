//! A key or token. It cannot be printed or serialised by accident.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;

#[derive(Clone, Default, Deserialize)]
pub struct Secret(Arc<str>);

impl Secret {
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// `None` if it is not set.
    pub fn get(&self) -> Option<&str> {
        Some(self.0.trim()).filter(|text| !text.is_empty())
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.get().is_some() { "(set)" } else { "(not set)" })
    }
}
