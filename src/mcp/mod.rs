//! The MCP server, over stdio and Streamable HTTP.

pub mod catalog;
mod evidence;
mod tools;

use std::sync::Arc;

use actix_web::HttpMessage;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, Implementation, ListToolsResult, PaginatedRequestParams,
    ProgressNotificationParam, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use rmcp_actix_web::transport::{StreamableHttpService, on_request_extensions};
use tokio::sync::mpsc;

pub use self::tools::{Question, research};
use crate::access::Caller;
use crate::service::Service;

#[derive(Clone)]
pub struct Server(Arc<Service>);

/// Serves until stdin closes.
pub async fn serve_stdio(service: Arc<Service>) -> anyhow::Result<()> {
    match Server(service).serve(rmcp::transport::stdio()).await {
        Ok(running) => running.waiting().await.map(drop).map_err(Into::into),
        Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
        Err(error) => Err(error.into()),
    }
}

/// It keeps no sessions, so any replica can answer any request.
pub fn over_http(service: &Arc<Service>) -> StreamableHttpService<Server> {
    let service = service.clone();
    StreamableHttpService::builder()
        .service_factory(Arc::new(move || Ok(Server(service.clone()))))
        .session_manager(Arc::new(LocalSessionManager::default()))
        .stateful_mode(false)
        .json_response(true)
        // `Host` and `Origin` are checked in front of it, as for all of trommel's routes.
        .allowed_hosts(Vec::new())
        .on_request_fn(|request, extensions| {
            if let Some(caller) = request.extensions().get::<Caller>() {
                extensions.insert(caller.clone());
            }
        })
        .build()
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("trommel", env!("CARGO_PKG_VERSION")))
            .with_instructions(catalog::instructions(self.0.settings().evaluator.is_some()))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(catalog::tools(self.0.settings().evaluator.is_some())))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let (progress, mut stages) = mpsc::unbounded_channel();
        let person = on_request_extensions(&context.extensions).and_then(|it| it.get::<Caller>()?.person());
        let call = tools::call(&self.0, person, &request.name, request.arguments.unwrap_or_default(), progress);
        let mut call = std::pin::pin!(call);
        let mut done = 0.0;
        // Leaving this loop drops `stages`, which is what stops the work.
        loop {
            tokio::select! {
                biased;
                () = context.ct.cancelled() => return Err(ErrorData::internal_error("the call was cancelled", None)),
                Some(stage) = stages.recv() => {
                    done += 1.0;
                    if let Some(token) = context.meta.get_progress_token() {
                        context.peer.notify_progress(ProgressNotificationParam::new(token, done).with_message(stage)).await.ok();
                    }
                }
                result = &mut call => {
                    let unknown = || ErrorData::invalid_params(format!("there is no tool {:?}", request.name), None);
                    return result.map(Into::into).ok_or_else(unknown);
                }
            }
        }
    }
}
