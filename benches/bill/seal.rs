//! The signature of a block of reasoning, and the provider's rule for when it holds.

/// Recorded signatures take 3.4 to 4.0 bytes for a token of reasoning, and 140 to 400 besides.
const BYTES_PER_TOKEN: f64 = 3.7;
const FRAME_BYTES: usize = 250;
/// What a refusal says when a signature does not hold.
pub const MISMATCH: &str = "The block is bound to a different conversation";

/// What comes before a block.
#[derive(Clone, Copy, Default)]
pub struct Past {
    /// A hash of everything but reasoning.
    pub words: u64,
    /// A hash of the latest block of reasoning, or zero if there is none.
    pub reasoning: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Seal {
    pub past: Past,
    /// They are billed as input whenever the block is sent back.
    pub tokens: u64,
}

impl Seal {
    pub fn signature(self) -> String {
        let Self { past: Past { words, reasoning }, tokens } = self;
        let fields = format!("{words:016x}{reasoning:016x}{tokens:016x}");
        let bytes = FRAME_BYTES + (tokens as f64 * BYTES_PER_TOKEN) as usize;
        fields.chars().cycle().take(bytes).collect()
    }

    /// `None` unless the signature is whole.
    pub fn open(signature: &str) -> Option<Self> {
        let field = |at: usize| u64::from_str_radix(signature.get(16 * at..16 * (at + 1))?, 16).ok();
        let seal = Self { past: Past { words: field(0)?, reasoning: field(1)? }, tokens: field(2)? };
        (seal.tokens < signature.len() as u64 && seal.signature() == signature).then_some(seal)
    }

    /// The oldest reasoning may be left out. None may be missing between two blocks that stay, or come back.
    pub fn holds_after(self, past: Past) -> bool {
        self.past.words == past.words && [0, self.past.reasoning].contains(&past.reasoning)
    }
}
