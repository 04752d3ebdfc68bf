//! Middleware that applies the access rules to a route.

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorForbidden;
use actix_web::middleware::Next;
use actix_web::{Result, web};

use crate::access::{Rank, check};
use crate::service::ServerThread;

macro_rules! guard {
    ($name:ident, $rank:expr) => {
        pub async fn $name(
            request: ServiceRequest,
            next: Next<impl MessageBody>,
        ) -> Result<ServiceResponse<impl MessageBody>> {
            let thread = request.app_data::<web::Data<ServerThread>>().ok_or_else(|| ErrorForbidden("not ready\n"))?;
            check(request.request(), &thread.service.settings().settings.access, $rank)?;
            next.call(request).await
        }
    };
}

guard!(anyone, Rank::Anyone);
guard!(users, Rank::User);
guard!(admins, Rank::Admin);
