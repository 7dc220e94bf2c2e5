//! Reads memory from `/proc`, in MB. Where there is none, every figure is 0.

use std::fs;

use crate::scene::Scene;

/// The number on the line that starts with `name`.
fn field(pid: u32, file: &str, name: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(name))?.split_whitespace().next()?.parse().ok()
}

fn children(parent: u32) -> impl Iterator<Item = u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(move |pid| field(*pid, "status", "PPid:") == Some(parent.into()))
}

fn megabytes(pids: impl Iterator<Item = u32>, file: &str, name: &str) -> u64 {
    pids.filter_map(|pid| field(pid, file, name)).sum::<u64>() * 1_024 / 1_000_000
}

/// It is our only child, since Postgres detaches itself.
pub fn of_indexer() -> u64 {
    megabytes(children(std::process::id()), "status", "VmRSS:")
}

pub fn peak_of_indexer() -> u64 {
    megabytes(children(std::process::id()), "status", "VmHWM:")
}

/// By proportional shares, or the shared buffers would count once for each process.
pub fn of_postgres(scene: &Scene) -> u64 {
    let pid_file = fs::read_to_string(scene.postgres_file("data/postmaster.pid")).unwrap();
    let postmaster = pid_file.lines().next().unwrap().parse().unwrap();
    megabytes(children(postmaster).chain([postmaster]), "smaps_rollup", "Pss:")
}
