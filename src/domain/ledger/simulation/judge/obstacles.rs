//! Judges the rows of obstacles: they must agree with every check that was made, also after reorgs and a reindex.

use super::{Case, Faults, life::Period};
use crate::domain::ledger::simulation::rows::ObstacleKind;

pub fn judge(case: &Case<'_>, faults: &mut Faults) {
    for life in &case.lives {
        let holds = |kind, block: u64| case.world.blocks[block as usize].obstacles.contains(&(life.place, kind));
        let time_of = |block: u64| case.world.blocks.get(block as usize).map(|mined| mined.block.timestamp.0);
        let end = case.rows.generators[life.id].end;
        // An order that runs out before the next block closes its obstacles in this one, even if it comes back later.
        let ends_by = |block: u64| {
            let is_current = |period: &&Period| life.moments_of(period).iter().any(|it| it.block.number.0 == block);
            let true_ends = life.periods.iter().filter(is_current).flat_map(|period| life.endings_of(period));
            let mut times = true_ends.map(|ending| ending.at).chain(end.map(|end| end.at));
            times.any(|time| Some(time) < time_of(block + 1))
        };
        let checks = life.moments.iter().filter(|moment| moment.was_checked_for_obstacles);
        let checks = Vec::from_iter(checks.map(|moment| moment.block.number.0));
        let rows = Vec::from_iter(case.rows.obstacles.iter().filter(|((id, ..), _)| id == life.id));

        for &kind in ObstacleKind::ALL {
            let own = Vec::from_iter(rows.iter().filter(|((_, own, _), _)| *own == kind));
            for &block in &checks {
                let covering = own
                    .iter()
                    .filter(|((.., since), row)| *since <= block && row.until_block.is_none_or(|until| block < until));
                let (count, description) = (covering.count(), format_args!("{kind:?} in block {block}: {life}"));
                if holds(kind, block) {
                    check!(
                        faults,
                        count > 0 || ends_by(block) || life.seems_over_in(block),
                        "obstacle is missing",
                        "{description}"
                    );
                    check!(faults, count < 2, "obstacle is listed twice", "{description}");
                } else {
                    check!(faults, count == 0, "obstacle is listed where none held", "{description}");
                }
            }
        }

        for ((_, kind, since), row) in rows {
            let description = format_args!("{kind:?} since block {since}, {:?}: {life}", row.row);
            let is_timed = time_of(*since) == Some(row.since) && row.until_block.and_then(time_of) == row.until;
            check!(faults, is_timed && checks.contains(since), "obstacle's times", "{description}");
            check!(faults, row.until.is_some() || end.is_none(), "obstacle outlives its generator", "{description}");
            if let Some(until) = row.until_block.filter(|_| is_timed) {
                let last = life.moments[life.moments.len() - 1].block.number.0;
                let has_stopped = until > last || ends_by(until) || (*since..=until).any(|block| !holds(*kind, block));
                check!(faults, has_stopped, "obstacle is closed though it holds", "{description}");
            }
        }
    }
    for (id, kind, since) in case.rows.obstacles.keys() {
        let has_generator = case.rows.generators.contains_key(id);
        check!(faults, has_generator, "obstacle has no generator", "{kind:?} since block {since}");
    }
}
