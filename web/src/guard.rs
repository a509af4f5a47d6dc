//! What every request passes before its handler: where it came from, whose it is, whether their
//! rank is enough, and the limits on its body.

use std::net::IpAddr;
use std::sync::Arc;

use axum::Extension;
use axum::body::{Body, HttpBody};
use axum::extract::{Request, State};
use axum::http::uri::{Authority, Uri};
use axum::http::{HeaderValue, StatusCode, header, request::Parts};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use dunlin_common::access::{ADMIN, Rank};
use dunlin_common::audit::{Audit, Event};
use dunlin_common::{Digest, Error};
use futures::StreamExt;

use crate::connection::{Connection, PATIENCE, cut_short, too_slow};
use crate::{Api, Caller, Refusal, refusal};

/// Four times the longest workflow.
const BODY_BYTES_MAX: usize = 1_000_000;
const ANONYMOUS_BODY_BYTES_MAX: usize = 1_000;

/// No answer is to be guessed at, kept, framed, or read by another origin's page.
const HEADERS: [(&str, &str); 4] = [
    ("x-content-type-options", "nosniff"),
    ("cache-control", "no-store"),
    ("content-security-policy", "default-src 'none'; frame-ancestors 'none'"),
    ("cross-origin-resource-policy", "same-origin"),
];

pub async fn guard(
    State((api, least)): State<(Arc<Api>, Option<Rank>)>,
    Extension(connection): Extension<Arc<Connection>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut head, body) = request.into_parts();
    let mut response = match admit(&api, least, &connection, &mut head, body).await {
        Ok(body) => {
            let _answering = api.answering.clone();
            refusal::as_json(next.run(Request::from_parts(head, body)).await).await
        }
        Err(refusal) => {
            // Only users are recorded: anyone else could fill the log.
            if let Ok(caller) = identify(&api, &head) {
                let (transport, object) = (&*api.roles.transport, format!("{} {}", head.method, head.uri.path()));
                let (user, outcome) = (transport.me().user(&caller.name), Err::<(), _>(refusal.error.clone()));
                api.audit.record(Event::new(transport, &user, "request", object, &outcome));
            }
            ([(header::CONNECTION, "close")], refusal).into_response()
        }
    };
    for (name, value) in HEADERS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

async fn admit(
    api: &Api,
    least: Option<Rank>,
    connection: &Connection,
    head: &mut Parts,
    body: Body,
) -> Result<Body, Refusal> {
    check_source(api, connection, head)?;
    let Some(least) = least else { return read(body, ANONYMOUS_BODY_BYTES_MAX).await };
    if token(head).is_some() && identify(api, head).is_err() {
        // A server that has only just joined its site has yet to hear of the users.
        api.users.catch_up().await;
    }
    let is_own_token = authorise(api, head, least)?.name == ADMIN;
    // Whoever has taken every seat must not keep out the admin who would remove them.
    connection.take_seat().or_else(|crowded| if is_own_token { Ok(()) } else { Err(crowded) })?;
    let body = read(body, BODY_BYTES_MAX).await?;
    // Again, or holding a body back would outlast a removal.
    let caller = authorise(api, head, least)?;
    head.extensions.insert(caller);
    Ok(body)
}

fn check_source(api: &Api, connection: &Connection, head: &Parts) -> Result<(), Error> {
    if !connection.is_encrypted && !connection.peer.is_loopback() {
        return Err(Error::forbidden("plain HTTP is answered only on loopback, as it is not encrypted")
            .remedy("use https://, and treat any token that was just sent as exposed"));
    }
    // A web page can make its own name resolve to this address, but its requests still carry that name.
    let host = head.headers.get(header::HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let is_ours = |name: &str| match name.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(address) if address.is_loopback() || address == connection.local => true,
        _ => {
            let url = api.endpoint.url.parse::<Uri>().unwrap_or_default();
            url.host().into_iter().chain(["localhost"]).any(|ours| name.eq_ignore_ascii_case(ours))
        }
    };
    if !host.parse::<Authority>().is_ok_and(|host| is_ours(host.host())) {
        return Err(Error::forbidden("the Host header does not name this server")
            .remedy("use the URL that `dunlin serve` printed, or change `url` in its config.toml"));
    }
    let own_origin = format!("{}://{host}", if connection.is_encrypted { "https" } else { "http" });
    if head.headers.get_all(header::ORIGIN).iter().any(|origin| *origin != own_origin) {
        return Err(Error::forbidden("pages from another origin may not use this server")
            .remedy("send the request from a program, with no Origin header"));
    }
    Ok(())
}

/// As its hash, so that the time a comparison takes says nothing of use.
fn token(head: &Parts) -> Option<Digest> {
    let (scheme, token) = head.headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| Digest::of(token.trim().as_bytes()))
}

fn identify(api: &Api, head: &Parts) -> Result<Caller, Error> {
    let token = token(head).ok_or_else(|| {
        Error::forbidden("this needs a token").remedy(
            "send `Authorization: Bearer TOKEN`, with the text of the file `token` in a server's home or from `dunlin login`",
        )
    })?;
    api.users.read(|directory| {
        let holder = if token == api.admin_token { Some((ADMIN, Rank::Admin)) } else { directory.holder(token) };
        holder.map(|(name, rank)| Caller { name: name.into(), rank, token }).ok_or_else(|| {
            Error::forbidden("this token is not valid here: it has been revoked, or is another site's")
                .remedy("ask an admin of this site for a login link, and give it to `dunlin login`")
        })
    })
}

fn authorise(api: &Api, head: &Parts, least: Rank) -> Result<Caller, Refusal> {
    let caller = identify(api, head).map_err(|error| Refusal::new(StatusCode::UNAUTHORIZED, error))?;
    if caller.rank < least {
        let Caller { name, rank, .. } = caller;
        return Err(Error::forbidden(format!("this needs the role {least}, and {name} has the role {rank}"))
            .remedy(format!("ask an admin of this site to do it, or to run `dunlin user role {name} {least}`"))
            .into());
    }
    Ok(caller)
}

async fn read(body: Body, bytes_max: usize) -> Result<Body, Refusal> {
    let too_large = || {
        let error = Error::invalid(format!("the request's body is over the limit of {bytes_max} bytes"));
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error.remedy("send less: data is published, never sent"))
    };
    if body.size_hint().lower() > bytes_max as u64 {
        return Err(too_large());
    }
    let whole = async {
        let (mut chunks, mut bytes) = (body.into_data_stream(), Vec::new());
        while let Some(chunk) = chunks.next().await {
            bytes.extend_from_slice(&chunk.map_err(|_| cut_short())?);
            if bytes.len() > bytes_max {
                return Err(too_large());
            }
        }
        Ok(Body::from(bytes))
    };
    tokio::time::timeout(PATIENCE, whole).await.map_err(|_| too_slow())?
}
