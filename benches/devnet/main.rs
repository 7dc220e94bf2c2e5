//! Benchmarks of the indexer's binary on the devnet. Run all with `cargo bench`, or one with `cargo bench -- NAME`.
//!
//! `cargo test --bench devnet` runs them at a tiny size, only to show that they work.

#[allow(dead_code, unused_imports, reason = "the tests use the rest")]
#[path = "../../tests/it/harness/mod.rs"]
mod harness;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/webhooks/receiver.rs"]
mod receiver;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/api/socket.rs"]
mod socket;

mod basics;
mod crowd;
mod overload;
mod posting;
mod scene;
mod subscribers;
mod summaries;
mod times;
mod twelve_chains;
mod usage;
mod webhooks;

type Benchmark = fn(Scale);

const BENCHMARKS: [(&str, Benchmark); 8] = [
    ("basics", basics::run),
    ("summaries", summaries::run),
    ("subscribers", subscribers::run),
    ("webhooks", webhooks::run),
    ("overload", overload::run),
    ("crowd", crowd::run),
    ("twelve_chains", twelve_chains::run),
    ("posting", posting::run),
];

/// Whether to run at full size, as `cargo bench` does, or at the tiny size of `cargo test`.
#[derive(Clone, Copy)]
struct Scale {
    is_full: bool,
}

impl Scale {
    fn pick<T>(self, full: T, tiny: T) -> T {
        if self.is_full { full } else { tiny }
    }
}

fn main() {
    let (flags, names): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|arg| arg.starts_with('-'));
    let scale = Scale { is_full: flags.iter().any(|flag| flag == "--bench") };
    let is_chosen = |(name, _): &(&str, Benchmark)| names.is_empty() || names.iter().any(|chosen| chosen == name);
    if !BENCHMARKS.iter().any(is_chosen) {
        println!("the benchmarks are {}", BENCHMARKS.map(|(name, _)| name).join(", "));
    }
    for (name, run) in BENCHMARKS.into_iter().filter(is_chosen) {
        println!("\n== {name}");
        run(scale);
    }
}
