//! Works out from the world's truth what an index must show, the slow way, and never with the product's rules.
//!
//! Some things leave no trace, such as the moment of a removal that nobody watched. There the index must say that it
//! is unsure, and the truth must lie within what it claims.

/// Records a fault of this kind unless the condition holds. The rest is a description, as for `format!`.
macro_rules! check {
    ($faults:expr, $holds:expr, $kind:literal, $($description:tt)*) => {
        if !$holds {
            $faults.add($kind, format!($($description)*));
        }
    };
}

mod agreement;
mod causes;
mod client;
mod ending;
mod events;
mod generators;
mod life;
mod logs;
mod obstacles;
mod parts;
mod summaries;

use std::collections::BTreeMap;

pub use client::Client;
use life::Life;

use super::{
    indexer::{Diary, Indexer},
    rows::Rows,
    world::World,
};

/// The first fault of each kind.
#[derive(Clone, Debug, Default)]
pub struct Faults(pub BTreeMap<&'static str, String>);

impl Faults {
    pub fn add(&mut self, kind: &'static str, description: String) {
        self.0.entry(kind).or_insert(description);
    }
}

#[derive(Debug, Default)]
pub struct Verdict {
    pub faults: Faults,
    pub generators: usize,
    /// The generators whose orders and end were not judged: see [`Life::has_false_witness`].
    pub exempt: usize,
}

/// One index at rest, and the truth that it is held against.
struct Case<'a> {
    world: &'a World,
    diary: &'a Diary,
    rows: Rows,
    lives: Vec<Life<'a>>,
}

impl Case<'_> {
    fn life(&self, id: &crate::domain::ids::EventId) -> &Life<'_> {
        self.lives.iter().find(|life| life.id == id).expect("every row's generator was created")
    }

    fn judged_lives(&self) -> impl Iterator<Item = &Life<'_>> {
        self.lives.iter().filter(|life| !life.has_false_witness)
    }
}

/// Judges an index that has followed the world and one that has read it afterwards, each alone and then together.
pub fn judge(world: &World, live: &mut Indexer, cold: &mut Indexer) -> Verdict {
    let mut verdict = Verdict::default();
    let cases = [("live", live), ("cold", cold)].map(|(name, indexer)| {
        indexer.client.poll(&indexer.index);
        let rows = indexer.index.rows();
        let case = Case { world, diary: &indexer.diary, lives: life::lives(world, &indexer.diary, &rows), rows };
        let mut faults = indexer.client.faults.clone();
        let has_all_generators = logs::judge(&case, &mut faults);
        if has_all_generators {
            parts::judge(&case, &mut faults);
            causes::judge(&case, &mut faults);
            generators::judge(&case, &mut faults);
            summaries::judge(&case, &mut faults);
            obstacles::judge(&case, &mut faults);
            events::judge(&case, &indexer.client.events, indexer.diary.first_head, &mut faults);
        }
        faults.0.into_iter().for_each(|(kind, description)| verdict.faults.add(kind, format!("{name}: {description}")));
        verdict.generators += case.lives.len();
        verdict.exempt += case.lives.len() - case.judged_lives().count();
        has_all_generators.then_some(case)
    });
    if let [Some(live), Some(cold)] = &cases {
        agreement::judge(live, cold, &mut verdict.faults);
    }
    verdict
}

/// An index with an archive node must have no doubt how a precomputed generator ended that was removed once and for all.
pub fn judge_with_an_archive(world: &World, indexer: &Indexer, faults: &mut Faults) {
    let rows = indexer.index.rows();
    for life in life::lives(world, &indexer.diary, &rows) {
        let (row, program) = (&rows.generators[life.id], life.program);
        let is_alone = !life.shares_input && !life.had_lost_twin && !life.has_false_witness;
        let is_plain = is_alone && program.root.is_none() && program.is_precomputed() && !program.is_invalid();
        let is_removed_for_good = matches!(&life.periods[..], [only] if only.cut_at.is_some());
        let has_other_doubts = life.seems_restarted() || life.has_cancelled_orders_in_advance(life.last_period());
        if is_plain && is_removed_for_good && !has_other_doubts {
            check!(faults, !row.state_is_estimate, "state is a guess despite an archive", "{:?}: {life}", row.end);
        }
    }
}
