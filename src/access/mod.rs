//! Who may use which routes. A check that cannot decide refuses.

pub mod sign_in;

use std::net::IpAddr;

use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::{ErrorForbidden, InternalError};
use actix_web::http::StatusCode;
use actix_web::http::header::{self, HeaderName, HeaderValue};
use actix_web::middleware::Next;
use actix_web::{HttpMessage, HttpRequest, HttpResponse, Result, web};
use base64::prelude::*;
use subtle::ConstantTimeEq;
use trommel_core::secret::Secret;
use trommel_io::store::TOKEN_PREFIX;

use self::sign_in::SignedIn;
use crate::service::ServerThread;
use crate::service::people::{self, People};
use crate::service::runs::OfRun;
use crate::settings::access::{Settings, TOKEN_HEADER, UserHeader};

/// Has a browser ask for a password.
const CHALLENGE: (HeaderName, &str) = (header::WWW_AUTHENTICATE, "Basic realm=\"trommel\"");
/// A request with one of these came through another proxy, so its peer address says nothing about the caller.
const FORWARDED: [&str; 5] = ["forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via"];

/// That header's values, which are believed only with the gateway's token.
struct Named(Vec<HeaderValue>);

/// Takes the gateway's header out of a request, so that no upstream gets it.
pub fn take_user_header(header: &UserHeader, request: &mut ServiceRequest) {
    let Some(name) = &header.0 else { return };
    if request.headers().contains_key(name) {
        let values = request.headers_mut().remove(name).collect();
        request.extensions_mut().insert(Named(values));
    }
    // LiteLLM cannot send the name without more headers about the person, such as their e-mail address and spend.
    let is_of_litellm = |name: &HeaderName| name.as_str().starts_with("x-litellm-");
    if is_of_litellm(name) {
        request.headers_mut().retain(|name, _| !is_of_litellm(name));
    }
}

/// Who sends a request to the proxy routes, if they may.
pub async fn admit_to_proxy(settings: &Settings, request: &HttpRequest, people: &People) -> Result<Caller, Denial> {
    let mut origins = request.headers().get_all(header::ORIGIN);
    if origins.any(|origin| is_foreign_page(settings, &String::from_utf8_lossy(origin.as_bytes()), host(request))) {
        let why = "trommel does not answer pages of other sites; to allow this one, add it to access.origins";
        return Err((StatusCode::FORBIDDEN, why));
    }
    // Only trommel's own header counts here, since `Authorization` goes on to the upstream.
    let caller = identify(request, settings, people, &[TOKEN_HEADER]).await?;
    if settings.protect_proxy && caller == Caller::Stranger {
        let why = "this trommel needs a personal token or its access.user_token in the header x-trommel-token";
        return Err((StatusCode::UNAUTHORIZED, why));
    }
    let keys = ["authorization", "x-api-key"].into_iter().flat_map(|name| request.headers().get_all(name));
    if keys.filter_map(|value| value.to_str().ok()).any(|value| holds_own_token(settings, value)) {
        let why = "trommel sends none of its own tokens to a provider; put the token in the header \
                x-trommel-token, and give the agent the provider's key";
        return Err((StatusCode::UNAUTHORIZED, why));
    }
    Ok(caller)
}

/// A browser that was given a token for `/admin` also sends it to `/favicon.ico`, which is a proxy route. Only the
/// shared token may double as an upstream's key, which is never a password.
fn holds_own_token(settings: &Settings, value: &str) -> bool {
    let Some(offer) = token(value) else { return false };
    if is_token(&settings.user_token, &offer) {
        return value.split_once(' ').is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("basic"));
    }
    offer.starts_with(TOKEN_PREFIX)
        || is_token(&settings.admin_token, &offer)
        || is_token(&settings.gateway_token, &offer)
}

/// Editors and desktop apps send schemes of their own, which no web page can. Any page can send `null`.
fn is_foreign_page(settings: &Settings, origin: &str, host: &str) -> bool {
    let origin = origin.to_ascii_lowercase();
    let is_page = origin == "null" || origin.starts_with("http://") || origin.starts_with("https://");
    let is_own = is_page_of(&origin, host) && is_own_host(host, settings);
    is_page && !is_own && !settings.origins.iter().any(|listed| listed.0 == origin)
}

#[derive(Clone, PartialEq, Eq)]
pub enum Caller {
    Stranger,
    /// Has the shared token, or is a gateway that names nobody.
    Member,
    Person(String),
    Admin,
}

impl Caller {
    pub fn person(&self) -> Option<&str> {
        if let Self::Person(name) = self { Some(name) } else { None }
    }
}

/// A status, and the reason for it.
type Denial = (StatusCode, &'static str);

/// Who may use a route, besides the admin.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Anyone,
    /// Whoever has a token.
    Users,
    /// Those with the shared token, and local callers. The route has everyone's figures, and nobody's text.
    Monitors,
    /// People. The route shows each only what is theirs.
    Viewers,
}

/// Middleware that lets in an audience, and leaves the `Caller` in the request's extensions.
pub async fn guard<B>(audience: Audience, request: ServiceRequest, next: Next<B>) -> Result<ServiceResponse<B>> {
    let service = &request.app_data::<web::Data<ServerThread>>().ok_or_else(|| ErrorForbidden("not ready\n"))?.service;
    let caller = check(request.request(), &service.settings().settings.access, &service.people, audience).await?;
    request.extensions_mut().insert(caller);
    next.call(request).await
}

/// Who sends a request to one of trommel's own routes, if they are of its audience.
async fn check(request: &HttpRequest, settings: &Settings, people: &People, audience: Audience) -> Result<Caller> {
    let host = host(request);
    if !is_own_host(host, settings) {
        return Err(ErrorForbidden("trommel is not known under this host name; add the name to access.hosts\n"));
    }
    let mut origins = request.headers().get_all(header::ORIGIN);
    if !origins.all(|origin| is_page_of(origin.to_str().unwrap_or_default(), host)) {
        return Err(ErrorForbidden("trommel does not answer pages of other sites\n"));
    }
    if audience == Audience::Anyone || (audience == Audience::Monitors && is_local(request)) {
        return Ok(Caller::Stranger);
    }
    let needs = |why| (StatusCode::UNAUTHORIZED, why);
    let (status, why) = match (identify(request, settings, people, &["authorization", TOKEN_HEADER]).await, audience) {
        (Err(denial), _) => denial,
        (Ok(Caller::Stranger | Caller::Member), Audience::Viewers) => needs(
            "this route needs the admin's token or a personal token, as a bearer token or a password; \
             on the server's machine, `trommel admin` signs a browser in",
        ),
        (Ok(Caller::Stranger | Caller::Person(_)), Audience::Monitors) => {
            needs("this route needs access.user_token, as a bearer token or a password")
        }
        (Ok(Caller::Stranger), _) => needs(
            "this route needs access.user_token, a personal token or the one from `trommel admin --token`, \
             as a bearer token or a password",
        ),
        (Ok(caller), _) => return Ok(caller),
    };
    let mut response = HttpResponse::build(status);
    // The browser's prompt would hold back the refusal, and the page behind it would go on showing the last person's data.
    let is_pages_password =
        ["x-requested-with", "authorization"].iter().all(|name| request.headers().contains_key(*name));
    if status == StatusCode::UNAUTHORIZED && !is_pages_password {
        response.insert_header(CHALLENGE);
    }
    Err(InternalError::from_response("", response.body(format!("{why}\n"))).into())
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

/// A token that says who the caller is counts for more than where the request comes from.
async fn identify(
    request: &HttpRequest,
    settings: &Settings,
    people: &People,
    token_headers: &[&str],
) -> Result<Caller, Denial> {
    let headers = request.headers();
    let offered: Vec<_> =
        token_headers.iter().copied().filter_map(|name| token(headers.get(name)?.to_str().ok()?)).collect();
    let holds = |own: &Secret| offered.iter().any(|offer| is_token(own, offer));
    if holds(&settings.admin_token) || request.extensions().contains::<SignedIn>() {
        return Ok(Caller::Admin);
    }
    if holds(&settings.gateway_token) {
        return named(request);
    }
    let is_personal = |token: &&String| token.starts_with(TOKEN_PREFIX) && !is_token(&settings.user_token, token);
    if let Some(token) = offered.iter().find(is_personal) {
        return match people.owner_of(token).await {
            Ok(Some(name)) => Ok(Caller::Person(name)),
            Ok(None) => Err((
                StatusCode::UNAUTHORIZED,
                "this personal token is unknown or was removed; the admin makes a new one with `trommel user add`",
            )),
            Err(_) => Err((StatusCode::SERVICE_UNAVAILABLE, "trommel cannot read its personal tokens; try again")),
        };
    }
    Ok(if settings.trust_loopback && is_local(request) {
        Caller::Admin
    } else if holds(&settings.user_token) || request.extensions().contains::<OfRun>() {
        Caller::Member
    } else {
        Caller::Stranger
    })
}

pub fn is_local(request: &HttpRequest) -> bool {
    request.peer_addr().is_some_and(|peer| peer.ip().to_canonical().is_loopback())
        && !FORWARDED.iter().any(|name| request.headers().contains_key(*name))
        && !request.extensions().contains::<Named>()
}

fn is_token(own: &Secret, offer: &str) -> bool {
    own.get().is_some_and(|own| offer.as_bytes().ct_eq(own.as_bytes()).into())
}

/// The person for whom the gateway speaks. Of two names, one may be the client's own invention.
fn named(request: &HttpRequest) -> Result<Caller, Denial> {
    let name = match request.extensions().get::<Named>().map(|named| named.0.as_slice()) {
        None => return Ok(Caller::Member),
        Some([value]) if value.is_empty() => return Ok(Caller::Member),
        Some([value]) => str::from_utf8(value.as_bytes()).ok().and_then(|text| people::name(text).ok()),
        Some(_) => None,
    };
    let why = "the gateway has to send access.user_header once, with a name of at most 254 bytes of UTF-8";
    name.map(Caller::Person).ok_or((StatusCode::BAD_REQUEST, why))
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
