//! Fetches a file into memory.

use std::time::Duration;

use awc::http::{Method, header};
use futures_util::StreamExt;
use url::Url;

use super::Client;

const STALL: Duration = Duration::from_secs(120);
const MAX_REDIRECTS: usize = 5;

impl Client {
    /// Follows redirects. `check` sees each address before it is asked, and `progress` hears of the bytes as they come.
    pub async fn download(
        &self,
        mut url: Url,
        max_bytes: usize,
        check: impl Fn(&Url) -> Result<(), String>,
        progress: impl Fn(usize),
    ) -> Result<Vec<u8>, Box<dyn std::error::Error>> {
        for _ in 0..=MAX_REDIRECTS {
            check(&url)?;
            let mut response = self.own_request(Method::GET, &url).timeout(STALL).send().await?;
            let status = response.status();
            if let Some(location) = response.headers().get(header::LOCATION).filter(|_| status.is_redirection()) {
                url = url.join(location.to_str()?)?;
                continue;
            }
            if !status.is_success() {
                return Err(format!("it answered {status}").into());
            }
            let mut bytes = Vec::new();
            while let Some(chunk) = tokio::time::timeout(STALL, response.next()).await.map_err(|_| "it stalled")? {
                let chunk = chunk.map_err(|error| format!("the download was cut short ({error})"))?;
                if bytes.len() + chunk.len() > max_bytes {
                    return Err(format!("it is larger than {max_bytes} bytes").into());
                }
                progress(chunk.len());
                bytes.extend_from_slice(&chunk);
            }
            return Ok(bytes);
        }
        Err("it redirects without end".into())
    }
}
