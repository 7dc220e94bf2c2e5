//! Indexes the devnet with the real actors, into a Postgres or a schema that is thrown away afterwards.

use std::{fs, os::unix::fs::PermissionsExt, process::ExitCode};

use super::{
    database::Opened,
    run::{Job, run as index_and_serve},
    terminal::{Terminal, say},
};
use crate::{
    config::{Settings, Sources},
    devnet::Demo,
    store::scratch,
};

/// The settings that the demo uses. It ignores all others, so that it cannot reach a real chain.
const HONOURED: [&str; 10] = [
    "HOST",
    "PORT",
    "LOG_FORMAT",
    "LOG_LEVEL",
    "ADMIN_TOKEN",
    "WEBHOOKS_ALLOW_PRIVATE",
    "CLIENT_RATE_LIMIT",
    "TRUSTED_PROXIES",
    "API_KEYS",
    "SQL_ENABLED",
];

pub async fn run(mut sources: Sources) -> anyhow::Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("cow-indexer-demo-").tempdir()?;
    // When we run as root, Postgres runs as another user, who must be able to enter the folder.
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
    let (demo, file) = (Demo::start()?, folder.path().join("demo.toml"));
    fs::write(&file, demo.config_toml())?;

    // Use only the flag, because the variable usually names a database with real data.
    let database_url = sources.flags.remove("DATABASE_URL");
    let ignores_variable = database_url.is_none() && sources.environment.contains_key("DATABASE_URL");
    anyhow::ensure!(
        !sources.flags.contains_key("DATABASE_SCHEMA"),
        "the demo makes a schema of its own, so that it cannot mix with real rows: leave out --database-schema"
    );
    sources.environment.retain(|name, _| HONOURED.contains(&name.as_str()));
    sources.flags.retain(|name, _| HONOURED.contains(&name.as_str()));
    sources.flags.insert("DATA_DIR".into(), folder.path().display().to_string());
    if let Some(url) = database_url {
        let schema = format!("cow_indexer_demo_{:08x}", fastrand::u32(..));
        sources.flags.extend([("DATABASE_URL".into(), url), ("DATABASE_SCHEMA".into(), schema)]);
    }
    let sources = Sources { folder: folder.path().into(), file: Some(file), ..sources };
    let settings = Settings::load(&sources)?;
    let (terminal, owner) = (Terminal::set_up(&settings), demo.owner());
    if ignores_variable {
        tracing::warn!("the demo ignores the variable DATABASE_URL: pass --database-url to run it in that Postgres");
    }
    let invite = |address| {
        let query = format!(
            "{{ programmaticOrders(where: {{resolvedOwner: \"{owner:#x}\"}}, limit: 5) \
             {{ items {{ orderType status fillStatus partOrdersCount additionalData }} }} }}"
        );
        say("\nThe demo is running, and orders keep being created and filled. Ctrl-C stops it.\n");
        say(format!("  Explorer   http://{address}/dashboard\n  GraphQL    http://{address}/graphql\n\nTry:\n"));
        say(format!(
            "curl http://{address}/graphql -H 'content-type: application/json' -d '{}'\n",
            serde_json::json!({ "query": query })
        ));
    };
    let borrowed = settings.database.url.is_some().then(|| Opened::new(&settings.database)).transpose()?;
    let outcome = index_and_serve(Job::IndexAndServe, settings, sources, terminal, invite).await;
    if let Some(Opened { database, .. }) = &borrowed
        && let Err(error) = scratch::remove(database).await
        && outcome.is_ok()
    {
        tracing::warn!(schema = database.schema, %error, "the demo's schema is left behind");
    }
    outcome.map(|()| ExitCode::SUCCESS)
}
