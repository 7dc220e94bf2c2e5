//! The changes that a reload cannot make.

use super::Settings;

impl Settings {
    /// The first setting that would put the process on another address or database.
    pub fn moved_from(&self, old: &Self) -> Option<&'static str> {
        let (database, was) = (&self.database, &old.database);
        let changes = [
            ("HOST", self.host != old.host),
            ("PORT", self.port != old.port),
            ("DATABASE_URL", database.url != was.url),
            ("DATABASE_SCHEMA", database.schema != was.schema),
            ("DATA_DIR", database.data_dir != was.data_dir),
        ];
        changes.into_iter().find_map(|(name, changed)| changed.then_some(name))
    }

    /// The changes that this reload cannot apply, each with the reason. `first` are the settings at the start, and
    /// `previous` those of the last reload.
    pub fn ignored_by_reload(&self, first: &Self, previous: &Self) -> Vec<String> {
        let read_once = [
            ("REUSE_PORT", self.reuse_port != first.reuse_port),
            ("LOG_FORMAT", self.log_format != first.log_format),
            ("LOG_LEVEL", self.log_level != first.log_level),
            ("ACTOR_HANG_SECONDS", self.hang_timeout != first.hang_timeout),
            ("WEBHOOKS_ALLOW_PRIVATE", self.webhooks_allow_private != first.webhooks_allow_private),
            ("DATABASE_MAX_CONNECTIONS", self.database.max_connections != first.database.max_connections),
        ];
        let read_once = read_once.into_iter().filter(|(_, changed)| *changed);
        let edited = self.outranked.iter().filter(|new| {
            !previous.outranked.iter().any(|old| (&old.name, &old.value) == (&new.name, &new.value))
                && previous.in_force.iter().any(|old| old.name == new.name && same_place(&old.origin, &new.winner))
        });
        read_once
            .map(|(name, _)| format!("{name}, which changes only with a restart of the process"))
            .chain(
                edited.map(|lost| format!("{} in {}, which is outranked by {}", lost.name, lost.origin, lost.winner)),
            )
            .chain(self.misspelt.iter().cloned())
            .collect()
    }
}

/// Compares two origins without their line numbers, which any edit above the line changes.
fn same_place(origin: &str, other: &str) -> bool {
    let without_line = |origin| str::trim_end_matches(origin, |c: char| c.is_ascii_digit());
    without_line(origin) == without_line(other)
}
