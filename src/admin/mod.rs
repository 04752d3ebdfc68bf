//! The admin page, and the JSON API under it. `docs/admin.md` describes the API.

mod list;
mod logged;
mod overview;

use std::collections::BTreeMap;
use std::sync::Arc;

use actix_web::body::MessageBody;
use actix_web::dev::{ServiceRequest, ServiceResponse};
use actix_web::error::InternalError;
use actix_web::http::StatusCode;
use actix_web::http::header::HeaderName;
use actix_web::middleware::{DefaultHeaders, Next};
use actix_web::{HttpMessage, HttpRequest, HttpResponse, web};
use base64::prelude::*;
use serde::Deserialize;
use serde_json::{Value, json};
use trommel_core::billing::{Grouping, Report};
use trommel_core::decision::{Decision, Mode};
use trommel_core::reason::Reason;
use trommel_core::redact::mask;
use trommel_io::store::{Listing, RequestRow, Store};

use self::logged::Logged;
use crate::access::{self, Caller, sign_in};
use crate::mcp::{self, Question};
use crate::report::{AccountLogs, History, Projects, Scope, Window, csv};
use crate::service::{ServerThread, Service, people};
use crate::settings::Setter;
use crate::status::{DecisionRow, Status, status};

/// Each file's path under `/admin`, its type and its text.
const FILES: &[(&str, &str, &str)] = &[
    ("", "text/html", include_str!("page/index.html")),
    ("/style.css", "text/css", include_str!("page/style.css")),
    ("/app.js", "text/javascript", include_str!("page/app.js")),
    ("/bill.js", "text/javascript", include_str!("page/bill.js")),
    ("/chart.js", "text/javascript", include_str!("page/chart.js")),
    ("/conversation.js", "text/javascript", include_str!("page/conversation.js")),
    ("/conversations.js", "text/javascript", include_str!("page/conversations.js")),
    ("/dom.js", "text/javascript", include_str!("page/dom.js")),
    ("/limits.js", "text/javascript", include_str!("page/limits.js")),
    ("/modes.js", "text/javascript", include_str!("page/modes.js")),
    ("/overview.js", "text/javascript", include_str!("page/overview.js")),
    ("/research.js", "text/javascript", include_str!("page/research.js")),
    ("/rewrite.js", "text/javascript", include_str!("page/rewrite.js")),
    ("/settings.js", "text/javascript", include_str!("page/settings.js")),
    ("/viewer.js", "text/javascript", include_str!("page/viewer.js")),
];

/// The page shows hostile text. Whatever goes wrong in it, it can run and reach nothing but trommel's own.
pub fn headers() -> DefaultHeaders {
    let policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; \
        base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
    DefaultHeaders::new()
        .add(("content-security-policy", policy))
        .add(("cross-origin-resource-policy", "same-origin"))
        .add(("x-content-type-options", "nosniff"))
        .add(("referrer-policy", "no-referrer"))
        .add(("cache-control", "no-store"))
}

/// Says on each answer whose it is. A browser can change its password between any two requests, unseen by the page.
pub async fn name_viewer(
    request: ServiceRequest,
    next: Next<impl MessageBody>,
) -> actix_web::Result<ServiceResponse<impl MessageBody>> {
    let person = request.extensions().get::<Caller>().and_then(Caller::person).map(|name| BASE64_STANDARD.encode(name));
    let viewer = person.map_or_else(|| "admin".to_owned(), |name| format!("person {name}"));
    let mut response = next.call(request).await?;
    response.headers_mut().insert(HeaderName::from_static("x-trommel-viewer"), viewer.try_into()?);
    Ok(response)
}

pub fn routes(routes: &mut web::ServiceConfig) {
    for &(path, kind, text) in FILES {
        let serve = move || async move { HttpResponse::Ok().content_type(format!("{kind}; charset=utf-8")).body(text) };
        routes.route(path, web::get().to(serve));
    }
    routes
        .app_data(web::JsonConfig::default().error_handler(|error, _| bad_request(&error)))
        .app_data(web::QueryConfig::default().error_handler(|error, _| bad_request(&error)))
        .service(web::redirect("/", "../admin"))
        .route("/api/caller", web::get().to(viewer))
        .route("/api/status", web::get().to(state))
        .route("/api/overview", web::get().to(overview))
        .route("/api/report", web::get().to(report))
        .route("/api/report.csv", web::get().to(export))
        .route("/api/conversations", web::get().to(conversations))
        .service(web::resource("/api/conversations/{id}").get(conversation).delete(delete_conversation))
        .route("/api/conversations/{id}/modes/{decision}", web::put().to(set_mode))
        .route("/api/rewrites/{id}", web::get().to(rewrite))
        .service(web::resource("/api/settings").get(settings).patch(save))
        .route("/api/research", web::post().to(research))
        .default_service(web::to(async || -> Reply { Err(not_found("route")) }));
}

type Reply<T = Value> = actix_web::Result<web::Json<T>>;
/// The admin, or a person who gets only what is theirs.
type Who = web::ReqData<Caller>;

fn problem(status: StatusCode, message: impl std::fmt::Display) -> actix_web::Error {
    let response = HttpResponse::build(status).json(json!({"error": {"message": format!("{message:#}")}}));
    InternalError::from_response("", response).into()
}

fn bad_request(error: &impl ToString) -> actix_web::Error {
    problem(StatusCode::BAD_REQUEST, error.to_string())
}

fn not_found(what: &str) -> actix_web::Error {
    problem(StatusCode::NOT_FOUND, format!("there is no such {what}"))
}

fn only_for_admins(caller: &Caller, what: &str) -> actix_web::Result<()> {
    if *caller == Caller::Admin {
        Ok(())
    } else {
        Err(problem(StatusCode::FORBIDDEN, format!("only the admin {what}")))
    }
}

/// Runs `job` off the server's thread, on an up-to-date ledger. If it fails, the answer has the status `failure`.
async fn answer<T: Send + 'static>(
    thread: &ServerThread,
    failure: StatusCode,
    job: impl FnOnce(&Service) -> anyhow::Result<T> + Send + 'static,
) -> actix_web::Result<web::Json<T>> {
    let service = Arc::clone(&thread.service);
    service.shared.ledger.flush().await;
    web::block(move || job(&service)).await?.map(web::Json).map_err(|error| problem(failure, error))
}

/// `job` gets the store as the caller may see it.
async fn read<T: Send + 'static>(
    thread: &ServerThread,
    caller: &Caller,
    job: impl FnOnce(&Service, &Store) -> anyhow::Result<T> + Send + 'static,
) -> actix_web::Result<web::Json<T>> {
    let store = thread.service.shared.store.seen_by(caller.person());
    answer(thread, StatusCode::SERVICE_UNAVAILABLE, move |service| job(service, &store)).await
}

/// The ledger's id for a conversation. To a person, another's conversation is one that does not exist.
async fn visible(thread: &ServerThread, caller: &Caller, id: String) -> actix_web::Result<String> {
    let find = move |_: &Service, store: &Store| {
        let id = store.ledger_id(&id)?;
        Ok(store.may_see(&id)?.then_some(id))
    };
    read(thread, caller, find).await?.0.ok_or_else(|| not_found("conversation"))
}

async fn viewer(request: HttpRequest, caller: Who) -> web::Json<Value> {
    let now = jiff::ZonedDateTime::now();
    let zone = now.time_zone().iana_name().map_or_else(|| now.strftime("%:z").to_string(), str::to_owned);
    web::Json(json!({"user": caller.person(), "can_sign_out": sign_in::can_sign_out(&request), "time_zone": zone}))
}

#[derive(Deserialize)]
struct Period {
    hours: Option<u32>,
}

async fn state(thread: web::Data<ServerThread>, caller: Who, period: web::Query<Period>) -> Reply<Status> {
    let caller = caller.into_inner();
    let status = move |service: &Service| status(service, caller.person(), period.hours);
    answer(&thread, StatusCode::SERVICE_UNAVAILABLE, status).await
}

/// The account's logs, if the viewer is its owner. An admin on another machine may be someone else.
struct OwnLogs(Option<web::Data<AccountLogs>>);

impl OwnLogs {
    fn of(request: &HttpRequest, viewer: &Caller) -> Self {
        Self(request.app_data().filter(|_| *viewer == Caller::Admin && access::is_local(request)).cloned())
    }

    fn history(&self, service: &Service, store: &Store, window: &Window) -> anyhow::Result<History> {
        match &self.0 {
            Some(logs) => logs.history(service, window),
            None => Ok(History { store: Some(store.clone()), ..History::default() }),
        }
    }

    fn conversations(
        &self,
        service: &Service,
        store: &Store,
        opened: &str,
    ) -> anyhow::Result<BTreeMap<String, Logged>> {
        logged::all(self.history(service, store, &Window::parse(None, None)?)?.logged, store, opened)
    }
}

async fn overview(
    request: HttpRequest,
    thread: web::Data<ServerThread>,
    caller: Who,
    period: web::Query<Period>,
) -> Reply {
    let since = period.hours.map(|hours| format!("{hours}h"));
    let window = Window::parse(since.as_deref(), None).map_err(|why| problem(StatusCode::BAD_REQUEST, why))?;
    let (logs, viewer) = (OwnLogs::of(&request, &caller), (*caller).clone());
    read(&thread, &caller, move |service, store| {
        let history = logs.history(service, store, &window)?;
        overview::overview(service, viewer.person(), period.hours, window, history)
    })
    .await
}

#[derive(Deserialize)]
struct Asked {
    since: Option<String>,
    until: Option<String>,
    user: Option<String>,
    #[serde(default)]
    by: Grouping,
    project: Option<String>,
    conversation: Option<String>,
}

async fn report(
    request: HttpRequest,
    thread: web::Data<ServerThread>,
    caller: Who,
    web::Query(scope): web::Query<Asked>,
) -> Reply<Report> {
    let [since, until, user] =
        [&scope.since, &scope.until, &scope.user].map(|text| text.as_deref().filter(|text| !text.is_empty()));
    let window = Window::parse(since, until).map_err(|why| problem(StatusCode::BAD_REQUEST, why))?;
    let user = user.map(people::name).transpose().map_err(|why| problem(StatusCode::BAD_REQUEST, why))?;
    if user.is_some() && user.as_deref() != caller.person() {
        only_for_admins(&caller, "sees another person's bill")?;
    }
    let viewer = user.map_or(caller.into_inner(), Caller::Person);
    let [project, conversation] = [scope.project, scope.conversation].map(|text| text.filter(|text| !text.is_empty()));
    let scope = Scope { window, by: scope.by, project, conversation };
    let logs = OwnLogs::of(&request, &viewer);
    let make = move |service: &Service, store: &Store| {
        let history = logs.history(service, store, &scope.window)?;
        crate::report::report(history, &service.settings().policy, &scope)
    };
    read(&thread, &viewer, make).await
}

async fn export(
    request: HttpRequest,
    thread: web::Data<ServerThread>,
    caller: Who,
    scope: web::Query<Asked>,
) -> actix_web::Result<HttpResponse> {
    let rows = csv(&report(request, thread, caller, scope).await?.0);
    Ok(HttpResponse::Ok().content_type("text/csv; charset=utf-8").body(rows))
}

#[derive(Deserialize)]
struct Sources {
    #[serde(default)]
    logs: bool,
}

async fn conversations(
    request: HttpRequest,
    thread: web::Data<ServerThread>,
    caller: Who,
    listing: web::Query<Listing>,
    sources: web::Query<Sources>,
) -> Reply {
    let logs = OwnLogs::of(&request, &caller);
    read(&thread, &caller, move |service, store| {
        let logged = if sources.logs { logs.conversations(service, store, "")? } else { BTreeMap::new() };
        Ok(list::page(store.all_conversations()?, &logged, Projects::new(logs.0.is_some()), &listing))
    })
    .await
}

async fn delete_conversation(thread: web::Data<ServerThread>, caller: Who, id: web::Path<String>) -> Reply {
    let id = visible(&thread, &caller, id.into_inner()).await?;
    // A ping would put it back in the ledger.
    thread.service.conversations.stop_pings(&id, false);
    let reply = read(&thread, &caller, move |_, store| Ok(json!({"deleted": store.delete_conversation(&id)?})));
    Some(reply.await?).filter(|answer| answer["deleted"] == true).ok_or_else(|| not_found("conversation"))
}

async fn conversation(
    request: HttpRequest,
    thread: web::Data<ServerThread>,
    caller: Who,
    id: web::Path<String>,
) -> Reply {
    let id = visible(&thread, &caller, id.into_inner()).await?;
    let logs = OwnLogs::of(&request, &caller);
    let reply = read(&thread, &caller, move |service, store| {
        let summary = store.conversation(&id)?;
        let session = summary.as_ref().map_or(&id, |own| &own.totals.session);
        let logged = logs.conversations(service, store, &id)?.remove(session).unwrap_or_default();
        let only_logged = summary.is_none();
        let unproxied =
            summary.as_ref().filter(|own| own.role.as_deref() == Some("main")).map(|_| logged.unproxied.clone());
        let (summary, requests) = match summary {
            Some(summary) => (summary, store.requests_of(&id)?),
            None => (logged.summary(&id), logged.requests),
        };
        let mut conversation = json!({
            "conversation": id,
            "only_logged": only_logged,
            "summary": summary,
            "unproxied": unproxied,
            "requests": Value::from_iter(requests.iter().map(exchange)),
            "rewrites": store.rewrites_of(&id)?,
        });
        let policy = service.settings().policy.clone();
        let own = policy.overrides.iter().filter(|((conversation, _), _)| *conversation == *id);
        conversation["overrides"] = own.map(|((_, decision), mode)| (decision.id(), mode.to_string())).collect();
        conversation["decisions"] = json!(DecisionRow::all(&policy.modes, |_| None)[..Decision::WITH_MODES.len()]);
        Ok(conversation)
    });
    Some(reply.await?)
        .filter(|conversation| conversation["requests"] != json!([]))
        .ok_or_else(|| not_found("conversation"))
}

fn exchange(row: &RequestRow) -> Value {
    let miss = json!({"cause": row.miss_cause, "detail": row.miss_detail, "tokens": row.miss_tokens, "dollars": row.split.miss_cost});
    let mut request = json!(row);
    request["miss"] = (!row.miss_cause.is_empty()).then_some(miss).into();
    request["why"] = Reason::named(&row.reason).map(Reason::message).into();
    request
}

async fn rewrite(thread: web::Data<ServerThread>, caller: Who, id: web::Path<String>) -> Reply {
    let reply = read(&thread, &caller, move |service, store| {
        let secrets = &service.settings().policy.secrets;
        let texts = |(original, sent): (Option<String>, _)| json!({"original": original.map(|text| mask(&text, secrets)), "sent": sent});
        Ok(Value::from(store.rewrite(&id)?.map(texts)))
    });
    Some(reply.await?).filter(|texts| !texts.is_null()).ok_or_else(|| not_found("rewrite"))
}

#[derive(Deserialize)]
struct NewMode {
    mode: Option<Mode>,
}

async fn set_mode(
    thread: web::Data<ServerThread>,
    caller: Who,
    path: web::Path<(String, String)>,
    new: web::Json<NewMode>,
) -> Reply {
    let (id, decision) = path.into_inner();
    let id = visible(&thread, &caller, id).await?;
    let decision = decision.parse().map_err(|why| problem(StatusCode::NOT_FOUND, why))?;
    let setter = if *caller == Caller::Admin { Setter::Admin } else { Setter::Owner };
    answer(&thread, StatusCode::BAD_REQUEST, move |service| {
        service.set_mode(decision, new.mode, Some(&id), setter)?;
        Ok(json!({"mode": new.mode}))
    })
    .await
}

async fn settings(thread: web::Data<ServerThread>, caller: Who) -> Reply {
    only_for_admins(&caller, "sees the settings")?;
    Ok(web::Json(thread.service.settings().describe()))
}

async fn save(thread: web::Data<ServerThread>, caller: Who, changes: web::Json<BTreeMap<String, Value>>) -> Reply {
    only_for_admins(&caller, "changes the settings")?;
    let as_typed = |value: Value| match value {
        Value::Null => None,
        Value::String(text) => Some(text),
        other => Some(other.to_string()),
    };
    let changes = changes.0.into_iter().map(|(key, value)| (key, as_typed(value))).collect();
    answer(&thread, StatusCode::BAD_REQUEST, |service| {
        service.settings().save(changes)?;
        Ok(service.reload()?.describe())
    })
    .await
}

#[derive(Deserialize)]
struct Research {
    #[serde(flatten)]
    question: Question,
    #[serde(default)]
    compare: bool,
}

async fn research(thread: web::Data<ServerThread>, web::Json(asked): web::Json<Research>) -> Reply {
    // A browser that leaves drops this future, and with it the receiver that keeps the work going.
    let (progress, _stages) = tokio::sync::mpsc::unbounded_channel();
    let findings = mcp::research(&thread.service, asked.question, asked.compare, progress).await;
    Ok(web::Json(json!(findings.map_err(|why| problem(StatusCode::SERVICE_UNAVAILABLE, why))?)))
}
