//! Who may use which routes. A check that cannot decide refuses.

use std::net::{IpAddr, SocketAddr};

use actix_web::error::{ErrorForbidden, InternalError};
use actix_web::http::{StatusCode, header};
use actix_web::{HttpRequest, HttpResponse, Result};
use anyhow::ensure;
use base64::prelude::*;
use serde::Deserialize;
use subtle::ConstantTimeEq;
use trommel_core::secret::Secret;
use url::Url;

const TOKEN_HEADER: &str = "x-trommel-token";
/// A request with one of these came through another proxy, so its peer address says nothing about the caller.
const FORWARDED: [&str; 5] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"];

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub hosts: Vec<String>,
    pub user_token: Secret,
    pub admin_token: Secret,
    pub protect_proxy: bool,
    pub trust_loopback: bool,
    pub origins: Vec<Origin>,
}

/// A site whose pages may use the proxy routes, spelled as a browser sends it.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct Origin(String);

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

impl Settings {
    /// Refuses to listen where others can connect, unless they can be told apart.
    pub fn check(&self, address: SocketAddr) -> anyhow::Result<()> {
        let tokens = self.user_token.get().zip(self.admin_token.get());
        let advice = "set TROMMEL_ACCESS__USER_TOKEN and TROMMEL_ACCESS__ADMIN_TOKEN to two different secrets";
        ensure!(tokens.is_none_or(|(user, admin)| user != admin), "the two access tokens are the same; {advice}");
        ensure!(
            tokens.is_some() || address.ip().is_loopback(),
            "{address} is open to other machines; {advice}, or listen on 127.0.0.1"
        );
        ensure!(
            self.trust_loopback || self.admin_token.get().is_some(),
            "with access.trust_loopback off, nobody could open /admin; set TROMMEL_ACCESS__ADMIN_TOKEN to a secret"
        );
        Ok(())
    }

    /// The status and the reason, if a request may not use the proxy routes.
    pub fn admit_to_proxy(&self, request: &HttpRequest) -> Result<(), (StatusCode, &'static str)> {
        let mut origins = request.headers().get_all(header::ORIGIN);
        if origins.any(|origin| self.is_foreign_page(&String::from_utf8_lossy(origin.as_bytes()), host(request))) {
            let why = "trommel does not answer pages of other sites; to allow this one, add it to access.origins";
            return Err((StatusCode::FORBIDDEN, why));
        }
        // Only trommel's own header counts here, since `Authorization` goes on to the upstream.
        if self.protect_proxy && rank(request, self, &[TOKEN_HEADER]) < Rank::User {
            let why = "this trommel needs its access.user_token in the header x-trommel-token";
            return Err((StatusCode::UNAUTHORIZED, why));
        }
        Ok(())
    }

    /// Editors and desktop apps send schemes of their own, which no web page can. Any page can send `null`.
    fn is_foreign_page(&self, origin: &str, host: &str) -> bool {
        let origin = origin.to_ascii_lowercase();
        let is_page = origin == "null" || origin.starts_with("http://") || origin.starts_with("https://");
        let is_own = is_page_of(&origin, host) && is_own_host(host, self);
        is_page && !is_own && !self.origins.iter().any(|listed| listed.0 == origin)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Anyone,
    User,
    Admin,
}

/// Refuses a request to one of trommel's own routes, unless it comes from someone of the `needed` rank.
pub fn check(request: &HttpRequest, settings: &Settings, needed: Rank) -> Result<()> {
    let host = host(request);
    if !is_own_host(host, settings) {
        return Err(ErrorForbidden("trommel is not known under this host name; add the name to access.hosts\n"));
    }
    let mut origins = request.headers().get_all(header::ORIGIN);
    if !origins.all(|origin| is_page_of(origin.to_str().unwrap_or_default(), host)) {
        return Err(ErrorForbidden("trommel does not answer pages of other sites\n"));
    }
    if rank(request, settings, &["authorization", TOKEN_HEADER]) < needed {
        let setting = if needed == Rank::Admin { "admin_token" } else { "user_token" };
        let message = format!("this route needs access.{setting}, as a bearer token or a password\n");
        let response = HttpResponse::Unauthorized()
            .insert_header((header::WWW_AUTHENTICATE, "Basic realm=\"trommel\""))
            .body(message);
        return Err(InternalError::from_response("", response).into());
    }
    Ok(())
}

fn host(request: &HttpRequest) -> &str {
    request.headers().get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default()
}

fn is_page_of(origin: &str, host: &str) -> bool {
    origin.split_once("://").is_some_and(|(_, authority)| authority.eq_ignore_ascii_case(host))
}

/// A name that someone else controls can be pointed at this machine by a web page. An address cannot.
fn is_own_host(authority: &str, settings: &Settings) -> bool {
    let host = authority.rsplit_once(':').filter(|(_, port)| !port.contains(']')).map_or(authority, |(host, _)| host);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || settings.hosts.iter().map(String::as_str).chain(["localhost"]).any(|known| known.eq_ignore_ascii_case(host))
}

fn rank(request: &HttpRequest, settings: &Settings, token_headers: &[&str]) -> Rank {
    let headers = request.headers();
    let is_loopback = request.peer_addr().is_some_and(|peer| peer.ip().to_canonical().is_loopback());
    let offered: Vec<_> =
        token_headers.iter().copied().filter_map(|name| token(headers.get(name)?.to_str().ok()?)).collect();
    let holds = |own: &Secret| {
        own.get().is_some_and(|own| offered.iter().any(|offer| offer.as_bytes().ct_eq(own.as_bytes()).into()))
    };
    let is_local = is_loopback && !FORWARDED.iter().any(|name| headers.contains_key(*name));
    if holds(&settings.admin_token) || (is_local && settings.trust_loopback) {
        Rank::Admin
    } else if holds(&settings.user_token) {
        Rank::User
    } else {
        Rank::Anyone
    }
}

/// The token in a header's value: bare, as a bearer token, or as the password with which a browser sends it.
fn token(value: &str) -> Option<String> {
    match value.split_once(' ') {
        Some((scheme, pair)) if scheme.eq_ignore_ascii_case("basic") => {
            Some(String::from_utf8(BASE64_STANDARD.decode(pair).ok()?).ok()?.split_once(':')?.1.to_owned())
        }
        split => Some(split.map_or(value, |(_, token)| token).to_owned()),
    }
}
