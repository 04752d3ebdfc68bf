//! What a server tells a run about itself.

use std::collections::BTreeMap;

use actix_web::{HttpResponse, web};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use trommel_actors::ledger::Totals;
use trommel_core::time::Timestamp;

use crate::service::ServerThread;
use crate::service::runs::{exists, name_of};

pub const ROUTE: &str = "/via/run-{secret:[0-9a-f]{32}}";

#[derive(Serialize, Deserialize)]
pub struct Progress {
    pub totals: Totals,
    /// When the server started. It knows nothing of earlier requests.
    pub since: Timestamp,
    /// The settings that the run asked about, and that the server has otherwise.
    pub differing: Vec<String>,
}

/// Tells a run what it has saved so far. It sends the settings that it was given, by key.
pub async fn progress(
    thread: web::Data<ServerThread>,
    secret: web::Path<String>,
    web::Json(chosen): web::Json<BTreeMap<String, Value>>,
) -> HttpResponse {
    let (service, loaded) = (&thread.service, thread.service.settings());
    let name = name_of(&secret);
    if !exists(&loaded.data_dir, &name) {
        return HttpResponse::NotFound().body("there is no such run\n");
    }
    service.shared.ledger.flush().await;
    service.runs.forget_ended(&loaded.data_dir);
    let totals = service.runs.totals(&name);
    let own = loaded.comparable();
    let differing = chosen.into_iter().filter(|(key, value)| own.get(key) != Some(value)).map(|(key, _)| key).collect();
    HttpResponse::Ok().json(Progress { totals, since: service.runs.since, differing })
}
