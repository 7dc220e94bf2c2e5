//! Compares an index that followed the chain with one that read it afterwards, in all that both can know.

use super::{Case, Faults};

pub fn judge(live: &Case<'_>, cold: &Case<'_>, faults: &mut Faults) {
    for life in live.judged_lives().filter(|life| !cold.life(life.id).has_false_witness) {
        let [one, other] = [live, cold].map(|case| &case.rows.generators[life.id]);
        let description =
            format_args!("{:?} {:?} live, {:?} {:?} cold: {life}", one.state, one.end, other.state, other.end);
        check!(
            faults,
            one.end.is_some() == other.end.is_some(),
            "live and cold differ on whether it ended",
            "{description}"
        );

        // A return or a restart can leave no trace for the cold index to find.
        if life.periods.len() > 1 || life.possible_endings().len() > 1 {
            continue;
        }
        if let Some((one, other)) = one.end.zip(other.end) {
            let overlap = one.after.max(other.after) <= one.by.min(other.by);
            check!(faults, overlap, "live and cold differ on when it ended", "{description}");
        }
        if [one, other].iter().all(|row| !row.state_is_estimate) {
            check!(faults, one.state == other.state, "live and cold differ on the state", "{description}");
        }
        let was_never_cut = life.periods[0].cut_at.is_none();
        if was_never_cut && life.program.is_precomputed() && !life.has_twin && !life.program.is_invalid() {
            let [mut one, mut other] = [one, other].map(|row| row.summary.clone());
            // A generator that holds no listed order may still have learnt its app from one that it held for a while.
            if one["appCode"].is_null() || other["appCode"].is_null() {
                one["appCode"] = other["appCode"].take();
                other["appCode"] = one["appCode"].clone();
            }
            check!(faults, one == other, "live and cold differ on the summary", "{one} and {other}: {life}");
        }
    }
}
