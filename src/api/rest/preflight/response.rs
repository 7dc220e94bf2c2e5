//! A preflight's answer, as clients and the OpenAPI document see it.

use alloy::primitives::Address;
use serde::Serialize;
use serde_json::{Map, Value, json};
use strum::VariantArray;
use utoipa::{
    ToSchema,
    openapi::{Object, ObjectBuilder, Type},
};

use crate::{
    api::rest::labels::OrderType,
    domain::{
        format::TokenLabel,
        generator::order_types,
        ids::Amount,
        preflight::{Case, Check, Finding, FindingKind, Report, Unchecked, Verdict},
        wording::plan_text,
    },
};

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Preflight {
    #[schema(schema_with = verdicts)]
    verdict: Verdict,
    findings: Vec<PreflightFinding>,
    /// Null for a type that goes on until it is cancelled.
    total_parts: Option<u32>,
    /// The parts that have not closed, been filled or been cancelled.
    remaining_parts: Option<u32>,
    /// How many of the remaining parts the balance and the allowance both cover. Null if that is not known.
    funded_parts: Option<u32>,
    unchecked: Vec<PreflightUnchecked>,
    order: PreflightOrder,
    /// What the order does, in plain sentences.
    text: Vec<String>,
    /// The block at which the contracts were read. Null if they were not.
    block: Option<u64>,
}

/// Something that keeps the order, or some of its parts, from trading. It has the fields of an obstacle.
#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PreflightFinding {
    #[schema(schema_with = kinds)]
    kind: FindingKind,
    /// The token that `needed` and `available` count.
    #[schema(value_type = Option<String>)]
    sell_token: Option<String>,
    #[schema(value_type = Option<String>)]
    needed: Option<Amount>,
    #[schema(value_type = Option<String>)]
    available: Option<Amount>,
    /// The reason, or the address at fault.
    detail: Option<String>,
    /// Who can do what about it.
    advice: &'static str,
}

/// Something that could not be checked.
#[derive(Serialize, ToSchema)]
struct PreflightUnchecked {
    #[schema(schema_with = checks)]
    what: Check,
    why: String,
}

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "camelCase")]
struct PreflightOrder {
    #[schema(value_type = OrderType)]
    order_type: order_types::OrderType,
    owner: String,
    handler: String,
    /// As a generator's. For a TWAP that starts when it is created, `t0` is the chain's time now.
    #[schema(value_type = Option<Object>)]
    decoded_params: Option<Map<String, Value>>,
    tokens: Vec<PreflightToken>,
}

#[derive(Serialize, ToSchema)]
struct PreflightToken {
    address: String,
    symbol: Option<String>,
    decimals: Option<u32>,
}

fn one_of<T: Serialize>(values: &[T], description: &str) -> Object {
    let values = values.iter().map(|value| json!(value));
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(values)).description(Some(description)).build()
}

fn verdicts() -> Object {
    let meanings = "`will_not_trade`: a finding lies in the order itself. `needs_setup`: the findings can be mended \
                    without changing the order. `ready`: there is no finding. `unknown`: there is no finding, but \
                    `unchecked` is not empty.";
    one_of(Verdict::VARIANTS, meanings)
}

fn kinds() -> Object {
    one_of(&FindingKind::all(), "The first four give `will_not_trade`, and the others `needs_setup`.")
}

fn checks() -> Object {
    one_of(Check::VARIANTS, "The check that was not made.")
}

fn hex(address: Address) -> String {
    format!("{address:#x}")
}

impl Preflight {
    pub fn new(case: &Case, report: Report) -> Self {
        let label = |address| {
            let known = report.tokens.iter().find(|token| token.address == address);
            known.cloned().unwrap_or(TokenLabel { address, ..TokenLabel::default() })
        };
        let text = plan_text(&report.terms, report.decoded_params.as_ref(), report.starts_at_creation, label);
        let finding = |Finding { kind, particulars, advice }| PreflightFinding {
            kind,
            sell_token: particulars.sell_token.map(hex),
            needed: particulars.needed,
            available: particulars.available,
            detail: particulars.detail,
            advice,
        };
        let token =
            |TokenLabel { address, symbol, decimals }| PreflightToken { address: hex(address), symbol, decimals };
        Self {
            verdict: report.verdict(),
            findings: report.findings.into_iter().map(finding).collect(),
            total_parts: report.total_parts,
            remaining_parts: report.remaining_parts,
            funded_parts: report.funded_parts,
            unchecked: report
                .unchecked
                .into_iter()
                .map(|Unchecked { what, why }| PreflightUnchecked { what, why })
                .collect(),
            order: PreflightOrder {
                order_type: case.subject.order_type,
                owner: hex(case.subject.owner),
                handler: hex(case.subject.handler),
                decoded_params: report.decoded_params,
                tokens: report.tokens.into_iter().map(token).collect(),
            },
            text,
            block: case.no_reads.is_none().then_some(case.subject.head.number.0),
        }
    }
}
