//! What a provider says that a request used.

/// A provider's token counts. The three kinds of input do not overlap.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// `None` if the provider did not say, which is not the same as none.
    pub cached: Option<u64>,
    pub written: u64,
    pub new: u64,
    pub output: u64,
}

impl Usage {
    pub fn input(&self) -> u64 {
        self.cached.unwrap_or(0).saturating_add(self.written).saturating_add(self.new)
    }
}
