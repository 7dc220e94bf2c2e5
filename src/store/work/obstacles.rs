//! The generators to diagnose, the tokens to read, and the count of what stands in orders' way.

use std::collections::HashMap;

use alloy::primitives::Address;

use crate::{
    domain::{
        generator::budgets::UNPOSTED_ORDERS,
        ids::{ChainId, EventId},
        obstacle_kind::ObstacleKind,
        obstacles::{
            diagnosis::{GeneratorToCheck, MOST_FUNDERS, PARTS_AHEAD},
            obstacle::ObstacleEnds,
        },
        order::Domain,
        part::Part,
    },
    store::{
        DbError, Sql,
        binary::{from_columns, params, select, select_column},
        postings::IS_A_VERDICT,
    },
};

from_columns!(ObstacleEnds { any_at funds_at });
from_columns!(GeneratorToCheck {
    head event_id block_number block_timestamp owner resolved_owner handler salt hash static_input proof merkle_root order_type constants start
    shares_orders fulfilled_count parts schedules pulls open_obstacles last_watched is_unchecked pre_hook
    obstacles_are_known has_unexplained_trade last_verdict
    ..mended: ObstacleEnds,
});

/// Loads the generators to check. It is one statement, so that everything is as of the head that it returns. Each kind
/// of funder has its own index, so that a flood of strangers' schedules is never read.
pub async fn subjects(sql: &impl Sql, chain: ChainId, ids: &[&EventId]) -> Result<Vec<GeneratorToCheck>, DbError> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let live = "select r from funding_registration r where generator_id = s.event_id and revoked_block is null";
    let query = format!(
        "select c.head, s.*, g.*, f.schedules, m.*,
                exists(select from owner_history where chain_id = $1 and owner = s.owner and stale = 'trade')
                    as has_unexplained_trade,
                (select a from posting a where conditional_order_generator_id = s.event_id and {IS_A_VERDICT}
                 order by timestamp desc limit 1) as last_verdict,
                array(select p from part p where generator_id = s.event_id and valid_to >= (c.head).timestamp
                      order by valid_to limit {PARTS_AHEAD} + {UNPOSTED_ORDERS} * s.polled::integer) as parts,
                array(select pull.e from unnest(f.schedules) r, lateral (
                          select e from funding_event e where chain_id = $1 and poller = r.poller and id = r.id
                          and order_digest is not null order by block_number desc limit 2) pull) as pulls,
                array(select o from obstacle o where s.is_obstructed and chain_id = $1
                      and conditional_order_generator_id = s.event_id and until_block is null) as open_obstacles
         from chain_state c, unnest($2::text[]) as key(wanted), lateral (
             select event_id, owner, proof, constants, start, polled, shares_orders, fulfilled_count, is_obstructed,
                    block_number, block_timestamp, is_unchecked, obstacles_are_known, pre_hook,
                    watched[cardinality(watched)] as last_watched
             from generator_state where chain_id = $1 and event_id = wanted offset 0
         ) s, lateral (
             select resolved_owner, handler, salt, hash, static_input, merkle_root, order_type
             from conditional_order_generator where chain_id = $1 and event_id = wanted offset 0
         ) g, lateral (
             select array({live} and funder = g.resolved_owner limit {MOST_FUNDERS})
                 || array({live} and pulled_amount > 0 order by block_number limit {MOST_FUNDERS})
                 || array({live} order by block_number limit {MOST_FUNDERS}) as schedules offset 0
         ) f, lateral (
             select coalesce(max(until_timestamp), 0) as any_at,
                    coalesce(max(until_timestamp) filter (where kind::text = any($3)), 0) as funds_at
             from obstacle where chain_id = $1 and conditional_order_generator_id = wanted and kind::text = any($4)
         ) m
         where c.chain_id = $1 and c.head is distinct from null"
    );
    let owners_kinds = Vec::from_iter(ObstacleKind::ALL.iter().filter(|kind| kind.is_the_owners()));
    select(sql, &query, params![chain, ids, Vec::from(ObstacleKind::LACK_OF_FUNDS), owners_kinds]).await
}

/// Adds to each subject the parts that its twins hold for it.
pub async fn add_twins_parts(sql: &impl Sql, chain: ChainId, subjects: &mut [GeneratorToCheck]) -> Result<(), DbError> {
    let domain = Domain::of(chain);
    let wanted = Vec::from_iter(subjects.iter().map(|subject| subject.held_by_twins(domain)));
    let uids = wanted.concat();
    if uids.is_empty() {
        return Ok(());
    }
    let query = "select * from part where chain_id = $1 and order_uid = any($2)";
    let parts: Vec<Part> = select(sql, query, params![chain, uids]).await?;
    let parts = HashMap::<_, _>::from_iter(parts.iter().map(|part| (part.uid(), part)));
    for (subject, uids) in subjects.iter_mut().zip(wanted) {
        subject.parts.extend(uids.iter().filter_map(|uid| parts.get(uid).copied().cloned()));
    }
    Ok(())
}

/// Tokens that are still to be read, those with the fewest failures first.
pub async fn unread_tokens(sql: &impl Sql, chain: ChainId, limit: usize) -> Result<Vec<Address>, DbError> {
    let query =
        "select address from token where chain_id = $1 and failed_reads is not null order by failed_reads limit $2";
    select_column(sql, query, params![chain, limit]).await
}

pub struct OpenObstacles {
    pub chain_id: ChainId,
    pub kind: ObstacleKind,
    pub count: u64,
}

from_columns!(OpenObstacles { chain_id kind count });

pub async fn open_obstacles(sql: &impl Sql) -> Result<Vec<OpenObstacles>, DbError> {
    select(sql, "select chain_id, kind, count(*) from obstacle where until_block is null group by 1, 2", &[]).await
}
