//! The first phase of a request: who sends it, and where it is to go.

use actix_web::http::{StatusCode, header};
use actix_web::{HttpMessage, HttpRequest};

use super::exchange::Exchange;
use super::refusal::Refusal;
use super::upstreams::{self, Target};
use crate::access;
use crate::service::Service;
use crate::service::runs::{OfRun, RunAddress};
use crate::settings::Loaded;

/// `exchange` learns whose request it is, even of one that is then refused.
pub async fn route(
    request: &HttpRequest,
    service: &Service,
    loaded: &Loaded,
    exchange: &mut Exchange,
) -> Result<Target, Refusal> {
    let (data_dir, headers) = (&loaded.data_dir, request.headers());
    let run = RunAddress::at(data_dir, request.path(), headers).map(|run| run.followed(data_dir, headers));
    if let Some(run) = &run {
        if run.has_secret {
            request.extensions_mut().insert(OfRun);
        }
        exchange.run_totals = Some(service.runs.totals_of(run));
    }
    let caller = access::admit_to_proxy(&loaded.settings.access, request, &service.people).await;
    exchange.facts.user =
        caller.map_err(|(status, why)| Refusal::new(status, why))?.person().unwrap_or_default().to_owned();
    let upgrade = headers.get(header::UPGRADE);
    if upgrade.is_some_and(|protocol| protocol.as_bytes().eq_ignore_ascii_case(b"websocket")) {
        let message = "trommel does not carry WebSockets; send the request over HTTP";
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, message));
    }
    let known =
        upstreams::Known { settings: &loaded.settings, keys: &loaded.keys, is_chosen: loaded.is_set("upstream") };
    let target = upstreams::route(&known, run.as_ref(), request.uri(), headers)?;
    exchange.facts.host = target.origin.host_str().unwrap_or_default().to_owned();
    Ok(target)
}
