-- An obstacle says whether its start is an estimate and which token it counts. A generator remembers its pre-hook, and
-- whether its checks keep failing. A part that was never posted is no longer blamed on the solvers.

-- A writer takes chain_state first, so this waits for its commit.
lock table chain_state;

alter table generator_state add is_unchecked boolean not null default false, add pre_hook text collate "C";
alter table obstacle add since_is_estimate boolean not null default true, add sell_token text collate "C",
    add last_seen_at bigint;

-- We saw an obstacle begin if it came with its generator, or while the generator was being watched.
update obstacle o set
    since_is_estimate = least(o.since_block - s.block_number, o.since_timestamp - s.block_timestamp) > 10
        and not exists (select from unnest(s.watched) w where w.since < o.since_timestamp and o.since_timestamp <= w.until),
    sell_token = case when o.needed is not null then g.sell_token end
from generator_state s join conditional_order_generator g using (chain_id, event_id)
where (s.chain_id, s.event_id) = (o.chain_id, o.conditional_order_generator_id);

-- The corrected parts get a new cursor, so that clients which follow changes see them.
update chain_state c set revision = revision + 1
where exists (select from part where chain_id = c.chain_id and cause = 'no_obstacle' and status_reason = 'never_posted');
update part p set cause = 'not_posted', updated_at_block = c.stamp, revision = c.revision
from chain_state c
where c.chain_id = p.chain_id and cause = 'no_obstacle' and status_reason = 'never_posted';
