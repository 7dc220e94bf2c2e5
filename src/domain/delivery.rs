//! Which events a webhook is sent, and how long to wait after a delivery has failed.

use std::time::Duration;

use super::ids::BlockNumber;

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(300);
/// A receiver's `Retry-After` is honoured up to this length.
const LONGEST_PAUSE: Duration = Duration::from_hours(24);

/// What is known of a webhook's next event.
#[derive(Clone, Copy, Debug, Default)]
pub struct NextEvent {
    pub block: BlockNumber,
    /// Whether the event's kind and owner are among those that the webhook asks for.
    pub matches_filter: bool,
    pub is_retraction: bool,
    /// Whether it retracts an event that this webhook was sent.
    pub retracts_a_sent_event: bool,
    /// Whether a later event retracts it.
    pub is_retracted: bool,
}

/// How settled an event must be before a webhook gets it.
#[derive(Clone, Copy, Debug)]
pub enum Finality {
    NotRequired,
    /// The event's block must be final. Holds the chain's newest final block, if that is known.
    Required(Option<BlockNumber>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Send,
    Pass,
    /// The event's block is not final yet. Later events wait too, so that the order is kept.
    Wait,
}

/// Decides what to do with the event. A webhook always gets the retraction of an event that it was sent, whatever its
/// filter says by then.
pub fn decide(event: NextEvent, finality: Finality) -> Decision {
    let Finality::Required(final_block) = finality else {
        return if event.matches_filter || event.retracts_a_sent_event { Decision::Send } else { Decision::Pass };
    };
    let is_wanted =
        if event.is_retraction { event.retracts_a_sent_event } else { event.matches_filter && !event.is_retracted };
    match is_wanted {
        false => Decision::Pass,
        true if Some(event.block) <= final_block => Decision::Send,
        true => Decision::Wait,
    }
}

/// The wait after an event's `attempts`-th failure. It doubles from 0.1 s to 5 minutes, and is never shorter than what
/// the receiver `asked` for. `jitter` is a random number from 0 to 1, which keeps queues that failed together from
/// trying again together.
pub fn retry_wait(attempts: u32, asked: Option<Duration>, jitter: f64) -> Duration {
    let doubled = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(attempts.saturating_sub(1))).min(LONGEST_RETRY);
    let asked = asked.unwrap_or_default().min(LONGEST_PAUSE);
    doubled.mul_f64(1.0 - jitter / 2.0).max(asked.mul_f64(1.0 + jitter / 10.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhook_for_final_events_hears_nothing_of_one_that_was_taken_back_in_time() {
        let fill = NextEvent { block: BlockNumber(10), matches_filter: true, ..NextEvent::default() };
        let retraction = NextEvent { is_retraction: true, ..fill };
        let final_at = |block| Finality::Required(Some(BlockNumber(block)));

        assert_eq!(decide(fill, Finality::Required(None)), Decision::Wait);
        assert_eq!(decide(fill, final_at(9)), Decision::Wait);
        assert_eq!(decide(fill, final_at(10)), Decision::Send);
        assert_eq!(decide(NextEvent { is_retracted: true, ..fill }, final_at(10)), Decision::Pass);
        assert_eq!(decide(retraction, final_at(10)), Decision::Pass);
        let of_a_sent_event = NextEvent { retracts_a_sent_event: true, matches_filter: false, ..retraction };
        assert_eq!(decide(of_a_sent_event, final_at(10)), Decision::Send);
    }

    #[test]
    fn the_wait_doubles_up_to_a_limit_and_jitter_never_cuts_a_requested_pause_short() {
        let range = |attempts, asked: Option<u64>| {
            [0.0, 1.0].map(|jitter| retry_wait(attempts, asked.map(Duration::from_secs), jitter).as_millis())
        };
        assert_eq!(range(1, None), [100, 50]);
        assert_eq!(range(4, None), [800, 400]);
        assert_eq!(range(u32::MAX, Some(0)), [300_000, 150_000]);
        assert_eq!(range(1, Some(8)), [8_000, 8_800]);
        assert_eq!(range(1, Some(u64::MAX))[0], 24 * 3_600_000);
    }
}
