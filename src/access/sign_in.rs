//! Signs a browser in to the admin page without the admin's token, and out again.
//!
//! Whoever can write to the data directory leaves a code there, which a browser exchanges, once, for a session.
//! A browser sends a cookie to every port of a host, and so to other people's servers on this machine. So a session has
//! two secrets: its cookie, and the path under which alone that cookie is sent.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use actix_web::dev::ServiceRequest;
use actix_web::http::{Uri, header};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use base64::prelude::*;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

use crate::private;
use crate::service::ServerThread;
use crate::settings::Loaded;

pub const ROUTE: &str = "/admin/sign-in/{code}";
/// Only a request without a valid session still has this path when it is routed.
pub const SIGNED_OUT: &str = "/admin/session/{rest:.*}";
pub const SIGN_OUT: &str = "/admin/sign-out";
const COOKIE: &str = "trommel_session";
/// The page has the browser keep this in the place of a token.
const NO_PASSWORD: &str = "signed-out";

/// Marks a request that comes from a signed-in browser, with the file of its session.
pub struct SignedIn(PathBuf);

/// A folder of files with secret names, each of which holds for a time.
struct Tickets(&'static str, Duration);

/// Long enough for a browser to start, or for the link to be copied.
const CODES: Tickets = Tickets("sign-in-codes", Duration::from_mins(2));
const SESSIONS: Tickets = Tickets("sessions", Duration::from_hours(12));

impl Tickets {
    /// Returns the new file's name.
    fn add(&self, data_dir: &Path, text: &str) -> anyhow::Result<String> {
        let (folder, name) = (data_dir.join(self.0), private::secret());
        for old in fs::read_dir(&folder).into_iter().flatten().flatten().filter(|old| !self.holds(&old.path())) {
            fs::remove_file(old.path()).ok();
        }
        private::write(&folder.join(&name), text)?;
        Ok(name)
    }

    fn find(&self, data_dir: &Path, name: &str) -> Option<PathBuf> {
        private::is_secret(name).then(|| data_dir.join(self.0).join(name)).filter(|file| self.holds(file))
    }

    fn holds(&self, file: &Path) -> bool {
        file.metadata().and_then(|own| own.modified()).is_ok_and(|at| at.elapsed().unwrap_or_default() < self.1)
    }
}

/// A path at which one browser can sign in. `page` is a file that leads there, and is deleted once that has happened.
pub fn invite(data_dir: &Path, page: Option<&Path>) -> anyhow::Result<String> {
    Ok(ROUTE.replace("{code}", &CODES.add(data_dir, page.and_then(Path::to_str).unwrap_or_default())?))
}

/// What a session's file holds. It fits the cookie only for as long as the admin's token stays the same.
fn seal(secret: &[u8], loaded: &Loaded) -> String {
    let token = loaded.settings.access.admin_token.get().unwrap_or_default();
    BASE64_STANDARD.encode(Sha256::new().chain_update(Sha256::digest(token)).chain_update(secret).finalize())
}

pub async fn exchange(thread: web::Data<ServerThread>, code: web::Path<String>) -> HttpResponse {
    let loaded = thread.service.settings();
    // Of two who bring the same code, only one can remove it.
    let take = |file: PathBuf| fs::read_to_string(&file).ok().filter(|_| fs::remove_file(&file).is_ok());
    let Some(page) = CODES.find(&loaded.data_dir, &code).and_then(take) else {
        return HttpResponse::Forbidden().body("this link was used or has expired; run `trommel admin` again\n");
    };
    // A later `trommel admin` may have put its own link there.
    if fs::read_to_string(&page).is_ok_and(|text| text.contains(code.as_str())) {
        fs::remove_file(page).ok();
    }
    let secret = private::secret();
    let path = match SESSIONS.add(&loaded.data_dir, &seal(secret.as_bytes(), &loaded)) {
        Ok(name) => format!("/admin/session/{name}/admin"),
        Err(_) => return HttpResponse::ServiceUnavailable().body("trommel cannot write to its data folder\n"),
    };
    let cookie = format!("{COOKIE}={secret}; Path={path}; Max-Age={}; HttpOnly; SameSite=Lax", SESSIONS.1.as_secs());
    HttpResponse::SeeOther()
        .insert_header((header::SET_COOKIE, cookie))
        .insert_header((header::LOCATION, path))
        .finish()
}

/// Whether the browser has a session or a password, and so something to sign out of.
pub fn can_sign_out(request: &HttpRequest) -> bool {
    request.extensions().contains::<SignedIn>() || request.headers().contains_key(header::AUTHORIZATION)
}

/// Ends a session. A browser cannot be told to forget a password, but it keeps only the last one that was accepted.
pub async fn sign_out(request: HttpRequest) -> HttpResponse {
    if let Some(SignedIn(file)) = request.extensions().get()
        && fs::remove_file(file).is_err()
    {
        return HttpResponse::ServiceUnavailable().body("trommel cannot write to its data folder\n");
    }
    let password = request.headers().get(header::AUTHORIZATION).and_then(|value| super::token(value.to_str().ok()?));
    if request.extensions().contains::<SignedIn>() || password.as_deref() == Some(NO_PASSWORD) {
        return HttpResponse::NoContent().finish();
    }
    HttpResponse::Unauthorized().insert_header(super::CHALLENGE).finish()
}

pub async fn signed_out() -> HttpResponse {
    HttpResponse::Forbidden().body("this browser is not signed in any more; run `trommel admin` again\n")
}

/// Turns a session's request into the same one to `/admin`, and marks it. It is called before routing.
pub fn admit(request: &mut ServiceRequest) {
    if let Some((uri, session)) = within_session(request) {
        request.match_info_mut().get_mut().update(&uri);
        request.head_mut().uri = uri;
        request.extensions_mut().insert(session);
    }
}

fn within_session(request: &ServiceRequest) -> Option<(Uri, SignedIn)> {
    let rest = request.uri().path_and_query()?.as_str().strip_prefix("/admin/session/")?;
    let (name, inner) = rest.split_at(rest.find('/')?);
    let uri = inner.parse::<Uri>().ok().filter(|uri| uri.path().split('/').nth(1) == Some("admin"))?;
    let loaded = request.app_data::<web::Data<ServerThread>>()?.service.settings();
    let file = SESSIONS.find(&loaded.data_dir, name)?;
    let sealed = fs::read(&file).ok()?;
    // Other servers' cookies may hold any bytes.
    let cookies = request.headers().get_all(header::COOKIE).flat_map(|all| all.as_bytes().split(|byte| *byte == b';'));
    let mut secrets =
        cookies.filter_map(|cookie| cookie.trim_ascii().strip_prefix(COOKIE.as_bytes())?.strip_prefix(b"="));
    secrets.any(|secret| seal(secret, &loaded).as_bytes().ct_eq(&sealed).into()).then_some((uri, SignedIn(file)))
}
