//! The settings under `[access]`.

use std::net::SocketAddr;

use actix_web::http::header::HeaderName;
use anyhow::ensure;
use serde::Deserialize;
use trommel_core::secret::Secret;
use url::Url;

pub use crate::address::TOKEN_HEADER;
const TWO_TOKENS: &str = "set access.user_token and access.admin_token to two different secrets";

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub hosts: Vec<String>,
    pub user_token: Secret,
    pub admin_token: Secret,
    pub gateway_token: Secret,
    pub user_header: UserHeader,
    pub protect_proxy: bool,
    pub trust_loopback: bool,
    pub origins: Vec<Origin>,
}

/// A site whose pages may use the proxy routes, spelled as a browser sends it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(pub String);

impl TryFrom<String> for Origin {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().eq_ignore_ascii_case("null") {
            return Ok(Self("null".to_owned()));
        }
        let is_site = |url: &Url| ["http", "https"].contains(&url.scheme()) && url.path() == "/";
        let url = Url::parse(&text).ok().filter(|url| is_site(url) && !text.contains('*'));
        let url = url.ok_or("expected a site such as https://chat.example.com, without a path or a wildcard")?;
        Ok(Self(url.origin().ascii_serialization()))
    }
}

/// The header in which a gateway names the person, if there is one.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct UserHeader(pub Option<HeaderName>);

impl TryFrom<String> for UserHeader {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        if text.trim().is_empty() {
            return Ok(Self(None));
        }
        let needed = ["authorization", "x-api-key", "host", "origin", TOKEN_HEADER];
        let name = text.trim().parse::<HeaderName>().ok().filter(|name| !needed.contains(&name.as_str()));
        Ok(Self(Some(name.ok_or("expected the name of a header that has no other use, such as x-forwarded-user")?)))
    }
}

impl Settings {
    /// A token that serves twice would give its holders the greater of the two rights.
    pub fn check(&self) -> Result<(), String> {
        let [user, admin, gateway] = [&self.user_token, &self.admin_token, &self.gateway_token].map(Secret::get);
        if user.is_some() && user == admin {
            return Err(format!("the two access tokens are the same; {TWO_TOKENS}"));
        }
        if gateway.is_some() && [user, admin].contains(&gateway) {
            let why =
                "whoever has the gateway's token can act as anyone; set access.gateway_token to a secret of its own";
            return Err(why.to_owned());
        }
        Ok(())
    }
}

impl super::Loaded {
    /// Opening a server to other machines takes two tokens that the user chose, so that it never happens in passing.
    pub fn check_server(&self, address: SocketAddr) -> anyhow::Result<()> {
        let Settings { user_token, gateway_token, user_header, .. } = &self.settings.access;
        let has_tokens = user_token.get().is_some() && self.has_chosen_token();
        ensure!(
            has_tokens || address.ip().is_loopback(),
            "{address} is open to other machines; {TWO_TOKENS}, or listen on 127.0.0.1"
        );
        ensure!(
            gateway_token.get().is_some() == user_header.0.is_some(),
            "a gateway needs both access.user_header and access.gateway_token; set the other one too"
        );
        Ok(())
    }
}
