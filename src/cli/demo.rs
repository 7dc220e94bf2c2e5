//! Indexes the devnet with the real actors, into a Postgres that is thrown away afterwards.

use std::{fs, os::unix::fs::PermissionsExt, process::ExitCode};

use super::{
    run::{Job, run as index_and_serve},
    terminal::{Terminal, say},
};
use crate::{
    config::{Settings, Sources},
    devnet::Demo,
};

/// Every other setting is ignored, so that the demo can reach no real chain and no real database.
const HONOURED: [&str; 5] = ["HOST", "PORT", "LOG_FORMAT", "LOG_LEVEL", "ADMIN_TOKEN"];

pub async fn run(mut sources: Sources) -> anyhow::Result<ExitCode> {
    let folder = tempfile::Builder::new().prefix("cow-indexer-demo-").tempdir()?;
    // Under root, Postgres runs as another user.
    fs::set_permissions(folder.path(), fs::Permissions::from_mode(0o755))?;
    let (demo, file) = (Demo::start()?, folder.path().join("demo.toml"));
    fs::write(&file, demo.config_toml())?;

    sources.environment.retain(|name, _| HONOURED.contains(&name.as_str()));
    sources.flags.retain(|name, _| HONOURED.contains(&name.as_str()));
    sources.flags.insert("DATA_DIR".into(), folder.path().display().to_string());
    let sources = Sources { folder: folder.path().into(), file: Some(file), ..sources };
    let settings = Settings::load(&sources)?;
    let (terminal, owner) = (Terminal::set_up(&settings), demo.owner());
    let invite = |address| {
        let query = format!(
            "{{ programmaticOrders(where: {{resolvedOwner: \"{owner:#x}\"}}, limit: 5) \
             {{ items {{ orderType status fillStatus partOrdersCount additionalData }} }} }}"
        );
        say("\nThe demo is running, and orders keep being created and filled. Ctrl-C stops it.\n");
        say(format!(
            "  Dashboard  http://{address}/dashboard?owner={owner:#x}\n  GraphQL    http://{address}/graphql\n\nTry:\n"
        ));
        say(format!(
            "curl http://{address}/graphql -H 'content-type: application/json' -d '{}'\n",
            serde_json::json!({ "query": query })
        ));
    };
    index_and_serve(Job::IndexAndServe, settings, sources, terminal, invite).await?;
    Ok(ExitCode::SUCCESS)
}
