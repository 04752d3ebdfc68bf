//! The answers that trommel gives in a provider's place.

use std::fmt::Display;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};
use trommel_core::budget::Limit;

use crate::report::limits;
use crate::service::memory::Exhausted;
use crate::wire::Format;

/// Marks the refusal of a spent budget, so that another trommel on the way does not blame its edits.
pub const BUDGET_HEADER: &str = "x-trommel-budget";

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    /// Tells a client how to ask again, so that the refusal is no failure.
    pub code: Option<&'static str>,
    pub is_over_budget: bool,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string(), code: None, is_over_budget: false }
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

    /// Most agents retry a 429. Claude Code answers a 400 by trying a dozen other forms of its request, and Codex retries
    /// any other status.
    pub fn of_budget(limit: &Limit, format: Format) -> Self {
        let status = if format.name() == Format::Messages.name() {
            StatusCode::PAYMENT_REQUIRED
        } else {
            StatusCode::BAD_REQUEST
        };
        Self { is_over_budget: true, ..Self::new(status, limits::stopped(limit)) }
    }

    pub fn respond(&self, format: Format) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((header::RETRY_AFTER, "1"));
        }
        if self.is_over_budget {
            response.insert_header((BUDGET_HEADER, "spent")).insert_header(("x-should-retry", "false"));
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
