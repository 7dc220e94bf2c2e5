//! Reads what processes use from `/proc`: memory in MB, and CPU time. On a system without `/proc`, every figure is 0.

use std::{fs, time::Duration};

use crate::scene::Scene;

/// Returns the number on the line that starts with `name`, in one of the process's files in `/proc`.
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

/// The indexer's resident memory. The indexer is our only child process, because Postgres detaches itself.
pub fn memory_of_indexer() -> u64 {
    megabytes(children(std::process::id()), "status", "VmRSS:")
}

pub fn peak_memory_of_indexer() -> u64 {
    megabytes(children(std::process::id()), "status", "VmHWM:")
}

/// The memory of all Postgres's processes. We add up their proportional set sizes (PSS), because resident sizes would
/// count the shared buffers once for each process.
pub fn memory_of_postgres(scene: &Scene) -> u64 {
    megabytes(postgres_processes(scene), "smaps_rollup", "Pss:")
}

fn postgres_processes(scene: &Scene) -> impl Iterator<Item = u32> {
    let pid_file = fs::read_to_string(scene.postgres_file("data/postmaster.pid")).unwrap();
    let postmaster = pid_file.lines().next().unwrap().parse().unwrap();
    children(postmaster).chain([postmaster])
}

/// The CPU time so far of the indexer, and of Postgres.
pub fn cpu_times(scene: &Scene) -> [Duration; 2] {
    [children(std::process::id()).filter_map(cpu_time).sum(), postgres_processes(scene).filter_map(cpu_time).sum()]
}

/// The time of the process and of its children that have exited.
fn cpu_time(pid: u32) -> Option<Duration> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    // These are `utime`, `stime`, `cutime` and `cstime` of proc(5), in hundredths of a second.
    let fields = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(4);
    Some(Duration::from_millis(10 * fields.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<u64>>()?))
}
