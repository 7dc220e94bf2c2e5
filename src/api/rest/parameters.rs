//! Reads a REST request's parameters. It collects every problem with them, so that one answer can list them all.

use actix_web::HttpRequest;
use alloy::primitives::Address;
use serde::Serialize;

use super::RestError;
use crate::{
    api::schema::Enumeration,
    domain::ids::{ChainId, EventId},
};

#[derive(Debug, Serialize)]
pub struct Issue {
    code: &'static str,
    message: String,
    path: [&'static str; 1],
}

impl RestError {
    /// For a request with a single fault.
    pub(super) fn parameter(name: &'static str, message: impl Into<String>) -> Self {
        Self::Parameters(vec![Issue { code: "custom", message: message.into(), path: [name] }])
    }
}

pub struct Parameters {
    query: Vec<(String, String)>,
    issues: Vec<Issue>,
}

impl Parameters {
    pub fn of(request: &HttpRequest) -> Self {
        Self::of_pairs(serde_urlencoded::from_str(request.query_string()).unwrap_or_default())
    }

    pub fn of_pairs(query: Vec<(String, String)>) -> Self {
        Self { query, issues: Vec::new() }
    }

    /// Drops empty parameters. People fill some addresses in by hand or from a form, and there `from=` means no `from`.
    pub fn without_empty_values(mut self) -> Self {
        self.query.retain(|(_, value)| !value.trim().is_empty());
        self
    }

    pub fn fault<T>(&mut self, name: &'static str, code: &'static str, message: impl Into<String>) -> Option<T> {
        self.issues.push(Issue { code, message: message.into(), path: [name] });
        None
    }

    pub fn text(&mut self, name: &'static str) -> Option<String> {
        let mut values = self.query.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone());
        match (values.next(), values.next()) {
            (value, None) => value,
            _ => self.fault(name, "invalid_type", "it must be given only once"),
        }
    }

    pub fn integer(&mut self, name: &'static str, least: u32, most: u32) -> Option<u32> {
        let text = self.text(name)?;
        let number = if text.trim().is_empty() {
            Some(0.0)
        } else {
            text.trim().parse::<f64>().ok().filter(|number| number.fract() == 0.0)
        };
        match number {
            None => self.fault(name, "invalid_type", "it must be an integer"),
            Some(number) if number < f64::from(least) => {
                self.fault(name, "too_small", format!("it must be at least {least}"))
            }
            Some(number) if number > f64::from(most) => {
                self.fault(name, "too_big", format!("it must be at most {most}"))
            }
            Some(number) => Some(number as u32),
        }
    }

    pub fn chain(&mut self) -> Option<ChainId> {
        self.integer("chainId", 1, i32::MAX.unsigned_abs()).map(ChainId)
    }

    pub fn required_chain(&mut self) -> Option<ChainId> {
        let given = self.query.iter().any(|(key, _)| key == "chainId");
        if given { self.chain() } else { self.fault("chainId", "invalid_type", "it is required") }
    }

    pub fn event_id(&mut self, text: &str) -> Option<EventId> {
        let id = (!text.contains('\0')).then(|| EventId(text.into()));
        id.or_else(|| self.fault("eventId", "invalid_string", "it holds a NUL character"))
    }

    /// For a route about one generator. An id is unique over all chains, so naming the chain is optional.
    pub fn generator(request: &HttpRequest, id: &str) -> Result<(EventId, Option<ChainId>), RestError> {
        let mut parameters = Self::of(request);
        let (id, chain) = (parameters.event_id(id), parameters.chain());
        Ok((parameters.finish(id)?, chain))
    }

    pub fn label(&mut self, name: &'static str, of: &Enumeration) -> Option<&'static str> {
        let (text, labels): (_, Vec<_>) =
            (self.text(name)?, (of.labels)().into_iter().map(|(label, _)| label).collect());
        let found = labels.iter().copied().find(|label| *label == text);
        found.or_else(|| self.fault(name, "invalid_enum_value", format!("it must be one of {}", labels.join(", "))))
    }

    pub fn address(&mut self, name: &'static str, text: &str) -> Option<Address> {
        let address = text.parse().ok().filter(|_| text.starts_with("0x"));
        address.or_else(|| self.fault(name, "invalid_string", "it must be 0x and 40 hex digits"))
    }

    /// Returns `required`, or every problem that was found. `required` is `None` only if a problem was recorded for it.
    pub fn finish<T>(self, required: Option<T>) -> Result<T, RestError> {
        required.filter(|_| self.issues.is_empty()).ok_or(RestError::Parameters(self.issues))
    }
}
