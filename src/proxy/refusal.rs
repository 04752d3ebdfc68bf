//! The answers that trommel gives in a provider's place.

use std::fmt::Display;

use actix_web::HttpResponse;
use actix_web::http::{StatusCode, header};

use crate::budget::Exhausted;
use crate::wire::Format;

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl Display) -> Self {
        Self { status, message: message.to_string() }
    }

    /// A refusal that is worth a retry.
    pub fn busy(message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, message)
    }

    pub fn respond(&self, format: Format) -> HttpResponse {
        let mut response = HttpResponse::build(self.status);
        if self.status == StatusCode::SERVICE_UNAVAILABLE {
            response.insert_header((header::RETRY_AFTER, "1"));
        }
        response.json(format.error(self.status.as_u16(), &self.message))
    }
}

impl From<Exhausted> for Refusal {
    fn from(_: Exhausted) -> Self {
        Self::busy("trommel has more requests in flight than limits.in_flight_mib allows; try again")
    }
}
