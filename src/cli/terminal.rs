//! Logs and progress bars share standard error. Results go to standard output.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use indicatif::MultiProgress;
use tracing::{Level, level_filters::LevelFilter};
use tracing_subscriber::{Layer, filter::Targets, fmt, layer::SubscriberExt, util::SubscriberInitExt};

use crate::config::{LogFormat, Settings};

#[derive(Clone)]
pub struct Terminal {
    /// `None` unless standard error is a terminal with text logs.
    pub bars: Option<MultiProgress>,
}

impl Terminal {
    pub fn set_up(settings: &Settings) -> Self {
        let interactive = io::stderr().is_terminal() && settings.log_format == LogFormat::Text;
        let terminal = Self { bars: interactive.then(MultiProgress::new) };
        let writer = terminal.clone();
        let lines = fmt::layer().with_target(false).with_ansi(interactive).with_writer(move || writer.clone());
        let lines = match settings.log_format {
            LogFormat::Text => lines.boxed(),
            LogFormat::Json => lines.json().flatten_event(true).boxed(),
        };
        // Log only libraries' errors. At finer levels they print URLs, which can hold keys.
        let levels = Targets::new()
            .with_target("cow_indexer", settings.log_level)
            .with_target("actix_server", LevelFilter::OFF)
            .with_default(Level::ERROR);
        tracing_subscriber::registry().with(lines).with(levels).init();
        std::panic::set_hook(Box::new(|panic| tracing::error!(%panic, "a task panicked")));
        terminal
    }
}

impl Write for Terminal {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        let write = || io::stderr().write_all(line).map(|()| line.len());
        self.bars.as_ref().map_or_else(write, |bars| bars.suspend(write))
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stderr().flush()
    }
}

/// Prints a line. Unlike `println!`, it does not panic when a pipe's reader has gone.
pub fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
}

/// Reads the answer to a yes-or-no question from standard input. Anything but "y" or "yes" is a no.
pub fn read_yes() -> io::Result<bool> {
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    Ok(["y", "yes"].contains(&answer.trim().to_lowercase().as_str()))
}
