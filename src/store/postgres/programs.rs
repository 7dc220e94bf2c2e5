//! Finds Postgres's programs. A machine often has several major versions side by side.

use std::{
    fs,
    path::PathBuf,
    process::{Command, Stdio},
};

/// Where packages put a folder for each version, with the programs in its `bin`.
const VERSIONED_FOLDERS: [&str; 5] = [
    "/usr/lib/postgresql",
    "/usr",
    "/opt/homebrew/opt",
    "/usr/local/opt",
    "/Applications/Postgres.app/Contents/Versions",
];

/// One installed version of Postgres.
pub struct Programs {
    folder: PathBuf,
    pub major: u32,
}

impl Programs {
    /// Each installation that has all of `names`, those on `PATH` first and then the newest.
    pub fn installed(names: &'static [&'static str]) -> impl Iterator<Item = Self> {
        let on_path = which::which_all(names[0]).into_iter().flatten();
        let on_path = on_path.filter_map(|program| Some(program.canonicalize().ok()?.parent()?.to_owned()));
        let by_pg_config = std::iter::once_with(|| {
            let output = Command::new("pg_config").arg("--bindir").output().ok()?;
            Some(PathBuf::from(String::from_utf8_lossy(&output.stdout).trim()))
        });
        let usual = VERSIONED_FOLDERS.iter().filter_map(|folder| fs::read_dir(folder).ok()).flat_map(|entries| {
            let mut versions = Vec::from_iter(entries.flatten().map(|entry| entry.path().join("bin")));
            versions.sort_by(|a, b| b.cmp(a));
            versions
        });
        let folders = on_path.chain(by_pg_config.flatten()).chain(usual);
        folders.filter(|folder| names.iter().all(|name| folder.join(name).is_file())).filter_map(|folder| {
            // For example "initdb (PostgreSQL) 17.2 (Homebrew)".
            let output = Command::new(folder.join(names[0])).arg("--version").output().ok()?;
            let text = String::from_utf8_lossy(&output.stdout);
            let major = text.split_once(") ")?.1.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()?;
            Some(Self { folder, major })
        })
    }

    pub fn command(&self, name: &str) -> Command {
        let mut command = Command::new(self.folder.join(name));
        // Variables such as PGPORT and PGOPTIONS are meant for the user's other servers.
        for (variable, _) in std::env::vars_os().filter(|(variable, _)| variable.as_encoded_bytes().starts_with(b"PG"))
        {
            command.env_remove(variable);
        }
        // On macOS, Postgres dies at its start unless a valid locale is set.
        command.env("LC_ALL", "C").stdin(Stdio::null());
        command
    }
}

/// Runs `command` until it exits, and returns its standard output.
pub fn run(command: &mut Command) -> anyhow::Result<String> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| anyhow::anyhow!("cannot run {program}: {error}"))?;
    anyhow::ensure!(output.status.success(), "{program} failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    Ok(String::from_utf8_lossy(&output.stdout).into())
}
