//! Fetches the embedding model from the model hub, once.

use super::embedder::{Embedder, MODEL_FILE, TOKENIZER_FILE};
use trommel_io::net::Client;

const REPOSITORY: &str = "/Xenova/all-MiniLM-L6-v2/resolve/751bff37182d3f1213fa05d7196b954e230abad9";
/// Each file's name, size and BLAKE3 hash. The hub is trusted for nothing but delivery.
const FILES: [(&str, usize, &str); 2] = [
    (TOKENIZER_FILE, 711_661, "43e7f76ab347da19c09233073ccddd0e4d07eb8070ced05f89569bc43a1bad9e"),
    (MODEL_FILE, 22_972_370, "5cc64684f474bc626dd9aa32a50e54653de2274fdd02801a2381b56ba1aaa7a7"),
];

type Problem = Box<dyn std::error::Error>;

impl Embedder {
    pub const DOWNLOAD_BYTES: usize = FILES[0].1 + FILES[1].1;

    /// Fetches whichever files are missing or damaged, and tells `progress` of the bytes as they come.
    pub async fn fetch(&self, client: &Client, progress: impl Fn(usize)) -> Result<(), String> {
        let hub =
            self.hub.as_ref().ok_or("judge.model_dir names a folder of your own, and nothing is fetched into that")?;
        for (name, size, hash) in FILES {
            let file = self.directory.join(name);
            let is_intact = |bytes: &[u8]| blake3::hash(bytes).to_hex().as_str() == hash;
            let fetch = async {
                if tokio::fs::read(&file).await.is_ok_and(|bytes| is_intact(&bytes)) {
                    progress(size);
                    return Ok(());
                }
                let url = hub.with_path(&format!("{REPOSITORY}/{name}"));
                let bytes = client.download(url, size, |_| Ok(()), &progress).await?;
                if !is_intact(&bytes) {
                    return Err(Problem::from("it is not the expected file"));
                }
                // Another process may be loading or fetching it, so it appears whole or not at all.
                let partial = file.with_extension(format!("{}.part", std::process::id()));
                tokio::fs::create_dir_all(file.parent().unwrap_or(&self.directory)).await?;
                tokio::fs::write(&partial, bytes).await?;
                Ok(tokio::fs::rename(&partial, &file).await?)
            };
            fetch.await.map_err(|problem| format!("cannot fetch {name} from {}: {problem}", hub.0))?;
        }
        Ok(())
    }
}
