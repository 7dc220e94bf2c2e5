//! Tells whether the process that `postmaster.pid` names really is this cluster's server.
//!
//! That file outlives a crash or a power cut, and after a reboot its number can belong to any other process.

use std::{fs, path::Path};

use nix::unistd::Pid;

/// A running server that is proven to be the cluster's own.
pub struct Postmaster {
    pub pid: Pid,
    /// `None` until the server accepts connections.
    pub port: Option<u16>,
}

impl Postmaster {
    /// Finds the cluster's running server. The pid file must have been written for this folder (not copied here with
    /// it), and the process must have the arguments that the server recorded at its start.
    pub fn of(cluster: &Path) -> Option<Self> {
        let pid_file = fs::read_to_string(cluster.join("postmaster.pid")).ok()?;
        // The lines are the process id, the folder, the start time, the port, three more, and the state.
        let lines = Vec::from_iter(pid_file.lines().map(str::trim));
        let pid = lines.first()?.parse().ok().filter(|pid| *pid > 1)?;
        let is_for_this_folder = Path::new(lines.get(1)?).canonicalize().ok()? == cluster.canonicalize().ok()?;
        let arguments = format!("postgres {}", last_arguments(cluster)?);
        let port = lines.get(3).and_then(|port| port.parse().ok()).filter(|_| lines.get(7) == Some(&"ready"));
        (is_for_this_folder && command_line(pid)?.trim().ends_with(&arguments))
            .then_some(Self { pid: Pid::from_raw(pid), port })
    }
}

/// The port of the server's last start.
pub fn last_port(cluster: &Path) -> Option<u16> {
    last_arguments(cluster)?.rsplit_once(" -p ")?.1.split(' ').next()?.parse().ok()
}

/// `postmaster.opts` has the program, and then each argument in double quotes.
fn last_arguments(cluster: &Path) -> Option<String> {
    let line = fs::read_to_string(cluster.join("postmaster.opts")).ok()?;
    Some(line.split_once(" \"")?.1.trim_end().strip_suffix('"')?.replace("\" \"", " ").trim().into())
}

#[cfg(target_os = "linux")]
fn command_line(pid: i32) -> Option<String> {
    Some(fs::read_to_string(format!("/proc/{pid}/cmdline")).ok()?.replace('\0', " "))
}

#[cfg(not(target_os = "linux"))]
fn command_line(pid: i32) -> Option<String> {
    let output = std::process::Command::new("ps").args(["-ww", "-o", "args=", "-p", &pid.to_string()]).output().ok()?;
    String::from_utf8(output.stdout).ok()
}
