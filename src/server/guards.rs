//! Middleware that applies the access rules to a route, and leaves the `Caller` in the request's extensions.

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::ErrorForbidden;
use actix_web::middleware::Next;
use actix_web::{HttpMessage, Result, web};

use crate::access::{Audience, check};
use crate::service::ServerThread;

macro_rules! guard {
    ($name:ident, $audience:expr) => {
        pub async fn $name(
            request: ServiceRequest,
            next: Next<impl MessageBody>,
        ) -> Result<ServiceResponse<impl MessageBody>> {
            let thread = request.app_data::<web::Data<ServerThread>>().ok_or_else(|| ErrorForbidden("not ready\n"))?;
            let loaded = thread.service.settings();
            let caller = check(request.request(), &loaded.settings.access, &thread.service.people, $audience).await?;
            request.extensions_mut().insert(caller);
            next.call(request).await
        }
    };
}

guard!(anyone, Audience::Anyone);
guard!(users, Audience::Users);
guard!(monitors, Audience::Monitors);
guard!(viewers, Audience::Viewers);
