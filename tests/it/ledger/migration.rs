//! A database of format 1 opens whole. `tests/fixtures/README.md` says what the fixture holds.

use cow_indexer::devnet::{Start, Twap, account};
use nix::sys::signal::Signal;

use crate::{
    api::socket::Socket,
    harness::{
        Database, Indexer, Launch, Stage,
        rows::{generator, order},
        wait_until,
    },
};

const FORMAT_1: &str = include_str!("../../fixtures/format-1.sql");
const KEPT: [&str; 11] = [
    "transaction",
    "conditional_order_generator",
    "discrete_order",
    "candidate_discrete_order",
    "owner_mapping",
    "flash_loan_order",
    "trade",
    "part_order",
    "programmatic_order",
    "coverage",
    "block",
];
const ADDED_TO_PARTS: &str = "cause, sell_token, buy_token, resolved_owner, part_number, window_start, executed_fee_token, creation_date_is_estimate, quoted_amount, status_is_estimate";
/// Everything in the catalogue that a statement's result or its plan can depend on.
const CATALOGUE: &str = "
    select format('%s %s %s %s', relname, relkind, reloptions, pg_get_viewdef(oid)) from pg_class where relnamespace = 'public'::regnamespace
    union all
    select format('%s %s %s %s %s %s %s', attrelid::regclass, row_number() over (partition by attrelid order by attnum), attname, format_type(atttypid, atttypmod), attnotnull,
                  attcollation::regcollation, pg_get_expr(adbin, adrelid))
    from pg_attribute join pg_class c on c.oid = attrelid left join pg_attrdef on (adrelid, adnum) = (attrelid, attnum)
    where relnamespace = 'public'::regnamespace and attnum > 0 and not attisdropped
    union all select indexdef from pg_indexes where schemaname = 'public'
    union all select conname || pg_get_constraintdef(oid) from pg_constraint where connamespace = 'public'::regnamespace
    union all select format('%s %s', enumtypid::regtype, array_agg(enumlabel order by enumsortorder)) from pg_enum group by enumtypid
    order by 1";

fn old_stage() -> Stage {
    let stage = Stage::new();
    stage.db.rows(FORMAT_1);
    stage.db.rows("reset all");
    stage
}

/// With no chain to read, any change of a row is the migration's.
pub fn launch_alone(stage: &Stage) -> Launch {
    stage.launch().env("GNOSIS_RPC_URL", "http://127.0.0.1:1").env("ORDERBOOK_API_URL_100", "http://127.0.0.1:1")
}

fn open_alone(stage: &Stage) -> Indexer {
    let indexer = launch_alone(stage).start();
    let unfinished = "select replan_after, (select count(parts_to_sweep) from generator_state) from chain_state";
    stage.db.shows(unfinished, &["- 0"]);
    indexer
}

/// Without the columns and the log sources that format 1 lacks.
fn rows(db: &Database) -> Vec<Vec<String>> {
    let old = "coalesce(to_jsonb(t) ->> 'source', '') not like 'poller:%'";
    let of = |table| {
        let added = match table {
            "flash_loan_order" | "coverage" | "block" | "transaction" | "owner_mapping" => "",
            "trade" => {
                "sell_token, buy_token, resolved_owner, conditional_order_generator_id, updated_at_block, revision"
            }
            "conditional_order_generator" | "programmatic_order" => {
                "state, state_is_estimate, sell_token, buy_token, ended_at, ended_at_is_estimate, ended_after, ended_by, orders_held_by, updated_at_block, revision,
                 app_code, sell_amount, min_buy_amount, executed_sell_amount, executed_buy_amount"
            }
            "part_order" => &format!("{ADDED_TO_PARTS}, updated_at_block, revision"),
            _ => ADDED_TO_PARTS,
        };
        // Format 1 has some amounts as text. Their digits must stay.
        let row = format!(
            r#"regexp_replace((to_jsonb(t) - '{{{added}}}'::text[])::text, '(_amount\w*": )"(\d+)"', '\1\2', 'g')"#
        );
        db.rows(&format!("select {row} from {table} t where {old} order by 1"))
    };
    KEPT.map(of).into()
}

#[test]
fn a_migrated_database_has_a_new_ones_catalogue_and_the_rows_that_it_had() {
    let stage = old_stage();
    let before = rows(&stage.db);
    assert!(before.iter().all(|rows| !rows.is_empty()));
    let stamp = stage.db.number("select stamp from chain_state");

    let _indexer = open_alone(&stage);

    assert_eq!(rows(&stage.db), before);
    // An ended generator has gained its end, so a client that follows the cursor gets it once more.
    assert!(stage.db.number("select min(updated_at_block) from programmatic_order where ended_at is not null") > stamp);
    let causes = "select distinct status = 'expired', cause from part_order order by 1";
    assert_eq!(stage.db.rows(causes), ["f -", "t unobserved"]);
    assert_eq!(stage.db.rows("select count(*), count(failed_reads) from token"), ["2 2"]);
    assert_eq!(stage.db.rows("select distinct left(source, 6) from coverage where isempty(blocks)"), ["poller"]);
    let fresh = Stage::new();
    fresh.index().stop();
    let (migrated, fresh) = (stage.db.rows(CATALOGUE), fresh.db.rows(CATALOGUE));
    let only =
        |one: &[String], other: &[String]| Vec::from_iter(one.iter().filter(|line| !other.contains(line)).cloned());
    assert_eq!((only(&migrated, &fresh), only(&fresh, &migrated)), (Vec::new(), Vec::new()));
}

#[test]
fn the_guesses_of_a_restarted_twap_in_format_18_are_marked_without_an_event() {
    let stage = Stage::starting_ago(2_000);
    let (chain, db) = (&stage.gnosis, &stage.db);
    let twap = chain.create(account("alice"), Twap::new(2, 100));
    chain.post(&twap.part(0));
    chain.mine_at(chain.now() + 500);
    let again = chain.create_silently(&twap, Start::AtCreation);
    chain.mine_at(again.part(1).valid_to() + 100);
    let indexer = stage.index();
    let marks = [generator(&twap, "state, state_is_estimate"), order(&twap.part(0), "status_is_estimate")];
    db.shows(&marks[0], &["expired t"]);
    db.shows(&marks[1], &["t"]);
    indexer.stop();
    db.rows(
        "update conditional_order_generator set state_is_estimate = false; update part set status_is_estimate = false;
         alter table generator_state drop earlier_reads; drop type read_at; drop index generator_state_polled;
         alter table kept_generator drop latest_valid_to, drop sightings; update cow_indexer_schema set version = 18",
    );

    let _indexer = open_alone(&stage);

    assert_eq!(marks.map(|query| db.rows(&query)), [["expired t"], ["t"]]);
    assert_eq!(db.number("select count(*) from event"), 0);
}

#[test]
fn a_subscriber_resumes_across_the_migration_and_a_reader_keeps_its_rights() {
    let stage = old_stage();
    let withdrawn = "select updated_at_block, key from tombstone where relation = 'conditional_order_generator'";
    let withdrawn = stage.db.rows(withdrawn).remove(0);
    let (since, event_id) = withdrawn.split_once(' ').unwrap();
    stage.db.rows("create role old_reader; grant select on all tables in schema public to old_reader");

    let indexer = open_alone(&stage);

    let mut socket = Socket::open(&indexer);
    socket.subscribe(&format!(
        "subscription {{ conditionalOrderGenerators(since: \"{since}\") {{ deleted item {{ eventId }} }} }}"
    ));
    socket.changes_until(|change| change["deleted"] == true && change["item"]["eventId"] == event_id);
    let unreadable =
        "select relname from pg_class where relnamespace = 'public'::regnamespace and relkind in ('r', 'v')
                      and not has_table_privilege('old_reader', oid, 'select')";
    assert_eq!(
        stage.db.rows(&format!("{unreadable} order by 1")),
        ["webhook", "webhook_owner", "webhook_position", "webhook_sent"]
    );
}

#[test]
fn a_users_own_views_and_publication_survive_the_migration() {
    let stage = old_stage();
    stage.db.rows(
        "create publication capture for all tables; create role analyst; create schema reports;
         create view reports.loans with (security_barrier) as select order_uid, fee_amount from flash_loan_order;
         create view reports.fees as select sum(fee_amount::numeric) from reports.loans;
         grant select (fee_amount) on reports.loans to analyst; alter view reports.fees owner to analyst",
    );
    let seen = "select *, has_column_privilege('analyst', 'reports.loans', 'fee_amount', 'select'),
                       (select string_agg(concat(relowner::regrole, reloptions), ' ' order by relname) from pg_class
                        where relnamespace = 'reports'::regnamespace) from reports.fees";
    let before = stage.db.rows(seen);

    let _indexer = open_alone(&stage);

    assert_eq!(stage.db.rows(seen), before);
}

#[test]
fn a_migration_that_is_killed_at_its_last_statement_loses_nothing() {
    let stage = old_stage();
    let (before, holder) = (rows(&stage.db), Database::connect(&stage.db.url));
    holder.rows(
        "create function hold() returns trigger language plpgsql as $$ begin perform pg_advisory_xact_lock(7); return new; end $$;
         create trigger hold before update on cow_indexer_schema for each row when (new.version = 7) execute function hold();
         select pg_advisory_lock(7)",
    );

    let mut killed = launch_alone(&stage).spawn();
    wait_until("it has all but finished", || {
        holder.number(
            "select count(*) from pg_stat_activity where datname = current_database() and wait_event = 'advisory'",
        ) == 1
    });
    killed.signal(Signal::SIGKILL);
    killed.exit();
    holder.rows("select pg_advisory_unlock(7)");

    assert_eq!(rows(&stage.db), before);
    assert_eq!(stage.db.rows("select version from cow_indexer_schema"), ["6"]);
    let _indexer = open_alone(&stage);
    assert_eq!(rows(&stage.db), before);
}

#[test]
fn a_process_of_format_1_can_neither_lead_nor_write_after_the_migration() {
    let stage = old_stage();
    // Its heartbeat, and the statement that ends each of its commits.
    let statements = ["select paused, requested from chain_state", "update chain_state set head = head::text::json"];
    assert!(statements.iter().all(|statement| stage.db.try_rows(statement).is_ok()));
    let _indexer = open_alone(&stage);
    assert!(statements.iter().all(|statement| stage.db.try_rows(statement).is_err()));
}

#[test]
fn a_process_whose_schema_a_newer_one_has_migrated_lets_go_of_its_chain() {
    let stage = Stage::new();
    let indexer = stage.index();
    stage.db.rows("update cow_indexer_schema set version = version + 1");
    let head = stage.db.rows("select head from chain_state");
    stage.gnosis.mine(1);
    indexer.answers("/api/actors", 200, "upgrade it");
    assert_eq!(stage.db.rows("select head from chain_state"), head);
}

#[test]
fn serve_migrates_only_while_no_older_process_leads_a_chain() {
    let stage = old_stage();
    stage.db.rows("select pg_advisory_lock(hashtext('public'), 100)");
    let refused = stage.launch().args(&["serve"]).run();
    assert!(refused.stderr.contains("upgrade the process that indexes it first"), "{refused:?}");

    stage.db.rows("select pg_advisory_unlock_all()");
    let parts = stage.db.number("select count(*) from part_order");
    let server = stage.launch().args(&["serve"]).start();
    assert_eq!(server.graphql("{ partOrders { totalCount } }")["partOrders"]["totalCount"], parts);
}
