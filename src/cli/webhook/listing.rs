//! Prints webhooks for an operator.

use std::fmt::Display;

use serde_json::Value;

use crate::{
    cli::terminal::say,
    clock,
    domain::ids::WallTime,
    store::webhooks::status::{FailingEvent, WebhookStatus},
};

/// Takes the answer of `GET /admin/webhooks`. Each webhook gets a line, with its details below.
pub fn print(answer: Value) -> anyhow::Result<()> {
    let row = |[id, active, owners, backlog, receiver]: [&str; 5]| {
        say(format!("{id:<21}{active:<8}{owners:>8}{backlog:>9}  {receiver}"));
    };
    row(["WEBHOOK", "ACTIVE", "OWNERS", "BACKLOG", "RECEIVER"]);
    for webhook in serde_json::from_value::<Vec<WebhookStatus>>(answer)? {
        let owners = webhook.owner_count.map_or("all".into(), |count| count.to_string());
        row([&webhook.id.0, &webhook.active.to_string(), &owners, &webhook.backlog.to_string(), &webhook.url]);
        for (label, detail) in details(&webhook, clock::now()) {
            say(format!("  {label:<14}{detail}"));
        }
    }
    Ok(())
}

fn details(webhook: &WebhookStatus, now: WallTime) -> Vec<(&'static str, String)> {
    let ago = |time| format!("{} ago", humantime::format_duration(now.since(time)));
    let kinds = list_or_all(webhook.kinds.as_ref().map(|kinds| kinds.iter().map(<&str>::from)));
    let mut details = vec![
        ("chains", list_or_all(webhook.chain_ids.as_ref())),
        ("kinds", if webhook.finalized { format!("{kinds}, once final") } else { kinds }),
        ("last success", webhook.last_success_at.map_or("none".into(), ago)),
    ];
    for FailingEvent { chain_id, sequence, kind, attempts, error, response, next_try_at } in &webhook.failures {
        let next_try = match next_try_at {
            _ if !webhook.active => "none until it is turned on".into(),
            Some(time) => format!("in {}", humantime::format_duration(time.since(now))),
            None => "now".into(),
        };
        details.push(("failing", format!("event {sequence} of chain {chain_id}, {}", kind.as_deref().unwrap_or("-"))));
        details.push(("  error", error.clone()));
        details.extend(response.clone().map(|response| ("  response", response)));
        details.extend([("  attempts", attempts.to_string()), ("  next try", next_try)]);
    }
    if let (true, Some(error), Some(time)) = (webhook.last_error_is_over, &webhook.last_error, webhook.last_error_at) {
        details.push(("last error", format!("over; {}: {error}", ago(time))));
    }
    details
}

fn list_or_all(items: Option<impl IntoIterator<Item: Display>>) -> String {
    items.map_or("all".into(), |items| Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", "))
}
