//! Every request that the bridge answers.

use super::gate::Refusal;
use super::{Bridge, job};
use crate::{device, site};
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::{Bytes, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::{Method, Request, StatusCode};
use std::convert::Infallible;
use std::sync::Arc;

type Response = hyper::Response<BoxBody<Bytes, Infallible>>;

fn respond(media_type: &'static str, body: BoxBody<Bytes, Infallible>) -> Response {
    let mut response = Response::new(body);
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static(media_type));
    response
}

fn whole(media_type: &'static str, bytes: impl Into<Bytes>) -> Response {
    respond(media_type, Full::new(bytes.into()).boxed())
}

async fn describe(bridge: Arc<Bridge>) -> Result<Response, Refusal> {
    let (turn, max_bytes) = (
        bridge.listing.clone().acquire_owned().await,
        job::max_bytes(&bridge),
    );
    let listing =
        tokio::task::spawn_blocking(move || (device::list(&bridge.arguments.settings), turn).0)
            .await;
    let listing =
        listing.map_err(|error| Refusal(StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))?;
    let description = serde_json::json!({
        "version": env!("CARGO_PKG_VERSION"),
        "max_bytes": max_bytes,
        "devices": listing.devices,
        "problems": listing.problems,
    });
    Ok(whole("application/json", description.to_string()))
}

async fn route(bridge: Arc<Bridge>, request: Request<Incoming>) -> Result<Response, Refusal> {
    let not_found = || {
        Refusal(
            StatusCode::NOT_FOUND,
            "The bridge has no such page or operation.".into(),
        )
    };
    let Some(name) = request.uri().path().strip_prefix("/api/") else {
        let file = site::file(request.uri().path())
            .filter(|_| [Method::GET, Method::HEAD].contains(request.method()));
        return file
            .map(|(media_type, bytes)| whole(media_type, bytes))
            .ok_or_else(not_found);
    };
    if request.method() == Method::OPTIONS {
        let mut response = whole("text/plain", "");
        let allowed = [
            ("access-control-allow-methods", "GET, POST"),
            ("access-control-allow-headers", "authorization"),
            ("access-control-allow-private-network", "true"),
        ];
        allowed.into_iter().for_each(|(name, value)| {
            _ = response
                .headers_mut()
                .insert(name, HeaderValue::from_static(value))
        });
        return Ok(response);
    }
    bridge.gate.check_token(request.headers())?;
    match (request.method(), name) {
        (&Method::GET, "bridge") => describe(bridge).await,
        (&Method::POST, "job") => Ok(respond(
            "application/octet-stream",
            job::start(bridge, request.into_body()).await?.boxed(),
        )),
        _ => Err(not_found()),
    }
}

pub async fn answer(
    bridge: Arc<Bridge>,
    request: Request<Incoming>,
) -> Result<Response, Infallible> {
    let sender = bridge.gate.check_sender(request.headers());
    let origin = request
        .headers()
        .get(header::ORIGIN)
        .filter(|_| sender.is_ok())
        .cloned();
    let outcome = match sender {
        Ok(()) => route(bridge, request).await,
        Err(refusal) => Err(refusal),
    };
    let mut response = outcome.unwrap_or_else(|Refusal(status, message)| {
        let mut response = whole("text/plain; charset=utf-8", message);
        *response.status_mut() = status;
        response
    });
    let headers = response.headers_mut();
    headers.extend(origin.map(|origin| (header::ACCESS_CONTROL_ALLOW_ORIGIN, origin)));
    let always = [
        (header::VARY, "Origin"),
        (header::CACHE_CONTROL, "no-store"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::X_FRAME_OPTIONS, "DENY"),
    ];
    headers.extend(always.map(|(name, value)| (name, HeaderValue::from_static(value))));
    Ok(response)
}
