//! Upkeep of the change log: deleting old entries, and issuing again the events that named the wrong user.

use serde::Deserialize;

use super::{
    Db, DbError, Sql,
    cursors::NOTHING_IS_LOST,
    feed::{self, Changed},
};
use crate::domain::ids::{BlockNumber, ChainId, Epoch, Timestamp};

const DELETED_AT_ONCE: u64 = 2_000;
const REISSUED_AT_ONCE: u64 = 500;

/// Deletes a batch of the oldest entries that were recorded before `cutoff`, and returns whether there were any. It
/// stops at the first entry that is newer, or that some webhook has not reached.
pub async fn delete_old(db: &Db, chain: ChainId, cutoff: Timestamp) -> Result<bool, DbError> {
    // An entry that was recorded while the chain had no head has the time 0, and is deleted along with a later one. The
    // record of a delivery stays as long as the event's retraction does, which the webhook may still have to get.
    let statement = format!(
        "with oldest as (
             select sequence, recorded_at, max(recorded_at) over (order by sequence) as newest_so_far
             from (select sequence, recorded_at from change_log
                    where chain_id = $1 order by sequence limit {DELETED_AT_ONCE}) e
         ), last_to_go as (
             select max(sequence) as sequence from oldest
             where recorded_at > 0 and newest_so_far < $2 and sequence <= all (
                 select coalesce(p.sequence, 0)
                 from webhook w left join webhook_position p on (p.webhook_id, p.chain_id) = (w.id, $1)
                 where w.chain_ids is null or $1 = any(w.chain_ids))
         ), entries as (
             delete from change_log where chain_id = $1 and sequence <= (select sequence from last_to_go)
             returning updated_at_block
         ), deliveries as (
             delete from webhook_sent s where webhook_id = any(array(select id from webhook)) and chain_id = $1
             and sequence <= (select sequence from last_to_go)
             and not exists (select from change_log r where r.chain_id = $1 and r.retracts = s.sequence)
         )
         update chain_state set forgotten_stamp = greatest(forgotten_stamp, (select max(updated_at_block) from entries))
         where chain_id = $1 and exists (select from entries)"
    );
    Ok(db.execute(&statement, &[&chain, &cutoff]).await? > 0)
}

/// The last commit whose generators have been checked for misaddressed events.
#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
pub struct Checked {
    stamp: BlockNumber,
    revision: u64,
}

/// Retracts the events that name the wrong user, and issues them again with the right one. An event names the user as
/// we knew it at the time. If a shed's mapping is found later, its events name the shed and would never reach the user.
///
/// It looks at the generators that have changed after `checked`, and returns the value for the next call.
pub async fn readdress(db: &Db, chain: ChainId, epoch: Epoch, checked: Checked) -> Result<Checked, DbError> {
    let newest: Checked = db.row("select stamp, revision from chain_state where chain_id = $1", &[&chain]).await?;
    let misaddressed = format!(
        "select e.*, g.resolved_owner as right_owner from conditional_order_generator g, lateral (
             select * from change_log e
             where e.generator_id = g.event_id and e.chain_id = $1 and e.claim is not null and e.kind <> 'retracted'
               and e.resolved_owner is distinct from g.resolved_owner
               and not exists (select from change_log r where r.chain_id = $1 and r.retracts = e.sequence)
             offset 0
         ) e
         where g.chain_id = $1 and (g.updated_at_block, g.revision) > ($2, $3) and g.resolved_owner <> g.owner
         order by e.sequence limit {REISSUED_AT_ONCE}"
    );
    let any = format!("select from ({misaddressed}) m");
    if newest == checked || db.execute(&any, &[&chain, &checked.stamp, &checked.revision]).await? == 0 {
        return Ok(newest);
    }

    let tx = db.begin("begin").await?;
    let begin_commit = format!(
        "update chain_state set stamp = greatest((head).number, stamp + 1), revision = revision + 1
         where chain_id = $1 and epoch = $2 and head is distinct from null and {NOTHING_IS_LOST}"
    );
    if tx.execute(&begin_commit, &[&chain, &epoch]).await? == 0 {
        return tx.rollback().await.map(|()| checked);
    }
    let reissue = format!(
        "with issued as (
             insert into change_log (chain_id, sequence, updated_at_block, revision, recorded_at, claim, generator_id,
                                     order_uid, owner, kind, resolved_owner, tx_hash, block_number, timestamp, data, retracts)
             select $1, c.sequence + row_number() over (order by m.sequence, step), c.stamp, c.revision,
                    (c.head).timestamp, m.claim, m.generator_id, m.order_uid, m.owner,
                    new.kind, new.resolved_owner, new.tx_hash, new.block_number, new.timestamp, new.data, new.retracts
             from chain_state c, ({misaddressed}) m, lateral (values
                 (1, 'retracted', m.resolved_owner, null, (c.head).number, (c.head).timestamp,
                  json_build_object('kind', m.kind, 'data', m.data, 'reason', 'readdressed'), m.sequence),
                 (2, m.kind, m.right_owner, m.tx_hash, m.block_number, m.timestamp, m.data, null)
             ) as new (step, kind, resolved_owner, tx_hash, block_number, timestamp, data, retracts)
             where c.chain_id = $1
             returning sequence
         )
         update chain_state set sequence = greatest(sequence, (select max(sequence) from issued)) where chain_id = $1"
    );
    tx.execute(&reissue, &[&chain, &checked.stamp, &checked.revision]).await?;
    feed::announce(&tx, Changed::StampedRows).await?;
    // More may be left, so the next call looks at the same generators.
    tx.commit().await.map(|()| checked)
}
