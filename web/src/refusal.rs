//! Errors as HTTP responses: always the same JSON object.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use dunlin_common::api::Failure;
use dunlin_common::{Error, Kind};

pub struct Refusal {
    status: StatusCode,
    pub error: Error,
}

impl Refusal {
    pub fn new(status: StatusCode, error: Error) -> Self {
        Self { status, error }
    }

    fn failure(self) -> Failure {
        Failure { error: self.error.to_string(), detail: self.error }
    }

    /// The whole response, for a request that never got as far as being parsed.
    pub fn into_bytes(self) -> Vec<u8> {
        let (status, body) = (self.status, serde_json::json!(self.failure()).to_string());
        let headers = "content-type: application/json\r\nx-content-type-options: nosniff\r\nconnection: close";
        format!("HTTP/1.1 {status}\r\n{headers}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).into()
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            Kind::Invalid | Kind::Unreadable => StatusCode::BAD_REQUEST,
            Kind::NotFound => StatusCode::NOT_FOUND,
            Kind::Forbidden => StatusCode::FORBIDDEN,
            Kind::Unreachable | Kind::Missing => StatusCode::BAD_GATEWAY,
            Kind::Cancelled | Kind::Outdated => StatusCode::CONFLICT,
            Kind::Internal => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self { status, error }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.failure())).into_response();
        if response.status() == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

/// Gives the same form to what axum refuses in plain text: a malformed path, query or body.
pub async fn as_json(response: Response) -> Response {
    /// Such a text may quote the request at any length.
    const TEXT_BYTES_MAX: usize = 2_000;
    let is_json = response.headers().get(header::CONTENT_TYPE).is_some_and(|kind| kind == "application/json");
    if is_json || !response.status().is_client_error() {
        return response;
    }
    let status = response.status();
    let text = axum::body::to_bytes(response.into_body(), TEXT_BYTES_MAX).await.unwrap_or_default();
    let why = if text.is_empty() { status.to_string().into() } else { String::from_utf8_lossy(&text) };
    Refusal::new(status, Error::invalid(why).remedy("docs/http.md describes the requests")).into_response()
}
