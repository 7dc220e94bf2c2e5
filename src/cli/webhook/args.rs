//! The subcommands of `cow-indexer webhook`, and their help.

use clap::Subcommand;

#[derive(Subcommand)]
pub enum WebhookAction {
    /// Add one, and print its id and its secret. The secret is not shown again
    Add {
        /// The URL that each event is posted to
        receiver: String,
        /// Only this user's or account's events. May be repeated, and @FILE gives a file with one on each line
        #[arg(long = "owner", value_name = "ADDRESS", value_delimiter = ',')]
        owners: Vec<String>,
        /// Only this chain's. May be repeated
        #[arg(long = "chain", value_name = "CHAIN", value_delimiter = ',')]
        chains: Vec<String>,
        /// Only this kind, such as part_traded. May be repeated
        #[arg(long = "kind", value_name = "KIND", value_delimiter = ',')]
        kinds: Vec<String>,
        /// Send an event only once its block is final
        #[arg(long)]
        finalized: bool,
        /// Allow an empty list of owners, so that it gets nothing until some are added
        #[arg(long)]
        restrict: bool,
    },
    /// Show each with its filters, its backlog and its failures
    List {
        /// Print JSON, as GET /admin/webhooks gives it
        #[arg(long)]
        json: bool,
    },
    /// Change one's URL or filters, or turn it on or off
    Edit {
        id: String,
        /// The new URL that each event is posted to
        #[arg(long, value_name = "URL")]
        receiver: Option<String>,
        /// Replace its kinds. May be repeated
        #[arg(long = "kind", value_name = "KIND", value_delimiter = ',')]
        kinds: Vec<String>,
        /// Take every kind
        #[arg(long, conflicts_with = "kinds")]
        all_kinds: bool,
        /// May be repeated, and takes @FILE
        #[arg(long = "add-owner", value_name = "ADDRESS", value_delimiter = ',')]
        add: Vec<String>,
        /// May be repeated, and takes @FILE
        #[arg(long = "remove-owner", value_name = "ADDRESS", value_delimiter = ',')]
        remove: Vec<String>,
        /// Limit one that takes every owner to the owners that are added
        #[arg(long)]
        restrict: bool,
        /// Drop its list of owners, and take every owner
        #[arg(long, conflicts_with_all = ["add", "remove", "restrict"])]
        all_owners: bool,
        /// true sends an event only once its block is final
        #[arg(long)]
        finalized: Option<bool>,
        /// true goes on from where it stopped, and tries a failing event again at once
        #[arg(long)]
        active: Option<bool>,
    },
    /// Send one a test event, and show the answer. It fails if that is not accepted
    Test { id: String },
    /// Send one its past events again
    Replay {
        id: String,
        /// Start with this event
        #[arg(long, value_name = "SEQUENCE", required_unless_present = "from_time")]
        from_sequence: Option<String>,
        /// Start with the first event from this time on: Unix seconds, or like 2026-01-31T12:00:00Z
        #[arg(long, value_name = "TIME", conflicts_with = "from_sequence")]
        from_time: Option<String>,
        /// Only this chain's. A sequence needs it if the webhook follows several
        #[arg(long)]
        chain: Option<String>,
    },
    /// Give up on the event that its receiver keeps rejecting, and go on with the next
    Skip {
        id: String,
        /// Skip nothing unless this is the failing event
        #[arg(long)]
        sequence: Option<String>,
        /// The failing event's chain
        #[arg(long)]
        chain: Option<String>,
    },
    /// Give one a new secret, and print it
    RotateSecret {
        id: String,
        /// How long requests are signed with the old secret too, such as 10m or 0s [default: 24h]
        #[arg(long, value_name = "TIME")]
        overlap: Option<humantime::Duration>,
    },
    /// End one. If it has a backlog, this asks first
    #[command(alias = "remove")]
    Delete {
        id: String,
        /// Drop its backlog without asking
        #[arg(long, short)]
        yes: bool,
    },
}
