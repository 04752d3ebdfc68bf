//! The answers that trommel gives in a provider's place.

use std::fmt::Display;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};

use crate::service::budget::Exhausted;
use crate::wire::Format;

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    /// Tells a client how to ask again, so that the refusal is no failure.
    pub code: Option<&'static str>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), code: None }
    }

    /// A refusal that is worth a retry.
    pub fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    /// On this code, pi and Claude Code stop using threads and send the whole history.
    pub fn of_thread() -> Self {
        let message = "trommel cannot shorten a history that the provider holds; send it without `thread`, or add the \
            header x-trommel-skip: 1";
        Self { code: Some("thread_unsupported_request"), ..Self::new(StatusCode::BAD_REQUEST, message) }
    }

    pub fn respond(&self, format: Format) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((header::RETRY_AFTER, "1"));
        }
        let mut body = format.error(self.status.as_u16(), &self.message);
        if let Some(code) = self.code {
            body["error"]["details"] = serde_json::json!({"error_code": code});
        }
        response.json(body)
    }
}

impl From<Exhausted> for Refusal {
    fn from(_: Exhausted) -> Self {
        Self::busy("trommel has more requests in flight than limits.in_flight_mib allows; try again")
    }
}
