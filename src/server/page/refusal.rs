//! Why there is no view, in plain words.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};
use maud::html;

use super::{back, view};
use crate::runtime::error::Error;

pub struct Refusal(StatusCode, String);

impl Refusal {
    pub fn new(status: StatusCode, message: impl Into<String>) -> Self {
        Self(status, message.into())
    }

    /// For a request with Fairlead's own credentials, which says nothing of the visitor's.
    pub fn of_hub(error: Error) -> Self {
        match error.code() {
            Some(401 | 403) => {
                Self::new(StatusCode::BAD_GATEWAY, format!("The hub refuses Fairlead's own account: {error}."))
            }
            _ => error.into(),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let failed = |cause: &str| Self::new(StatusCode::BAD_GATEWAY, format!("{cause}: {error}."));
        match error.code() {
            Some(401) => Self::new(
                StatusCode::UNAUTHORIZED,
                "The hub does not accept this token. It may be mistyped, expired, or from another cluster.",
            ),
            Some(403) => Self::new(StatusCode::FORBIDDEN, format!("This token lacks a right on the hub: {error}.")),
            Some(429) => failed("The hub is too busy to answer"),
            Some(500..) => failed("The hub has a fault of its own"),
            Some(_) => failed("The hub turned the request down"),
            None if error.is_outage() => failed("The hub cannot be reached"),
            None => failed("The hub's answer cannot be used"),
        }
    }
}

/// A refusal takes the view's place. A failure is plain text, which the page shows above the last view that it had.
impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let Self(status, message) = self;
        if status.is_server_error() {
            return (status, message).into_response();
        }
        (
            status,
            view(html! { @if status != StatusCode::UNAUTHORIZED { (back()) } p.notice role="alert" { (message) } }),
        )
            .into_response()
    }
}
