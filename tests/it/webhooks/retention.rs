//! How long the change log is kept.

use cow_indexer::devnet::{Twap, account};
use reqwest::Method;
use serde_json::json;

use super::{
    id_of, launch,
    receiver::{Manner, Receiver, manage, register},
};
use crate::{api::socket::Socket, harness::Stage};

const DAY: u32 = 86_400;
const CREATED: &str = "select conditional_order_generator_id from event where kind = 'created' order by sequence";

#[test]
fn old_events_go_only_if_a_retention_is_set_and_every_webhook_has_got_them() {
    let stage = Stage::starting_ago((100 * DAY).into());
    let (chain, db, receiver) = (&stage.gnosis, &stage.db, Receiver::start(Manner::Answers(200)));
    let start = |days| launch(&stage).env("EVENT_RETENTION_DAYS", days).start();
    let create = |name| id_of(db, &chain.create(account(name), Twap::new(2, 200 * DAY)));
    let indexer = start("");
    stage.caught_up();
    let delivered = create("alice");
    let old_stamp = db.number("select max(updated_at_block) from event");
    let path = format!("/{}", register(&indexer, &receiver.url, json!({})).id);
    manage(&indexer, Method::PATCH, &path, &json!({ "active": false }));
    let waiting = create("bob");
    chain.mine_at(chain.now() + 40 * DAY);
    // By the wall's clock this one is 60 days old.
    let recent = create("carol");
    indexer.stop();

    let indexer = start("");
    chain.mine(1);
    stage.caught_up();
    assert_eq!(db.rows(CREATED), [&*delivered, &waiting, &recent]);
    indexer.stop();

    let indexer = start("30");
    db.shows(CREATED, &[&waiting, &recent]);
    let mut socket = Socket::open(&indexer);
    socket.subscribe(&format!("subscription {{ events(since: \"{old_stamp}\") {{ deleted }} }}"));
    assert!(socket.result().to_string().contains("no longer reaches back"));
    manage(&indexer, Method::PATCH, &path, &json!({ "active": true }));
    receiver.gets("created", &recent);
    assert_eq!(receiver.events()[0]["conditionalOrderGeneratorId"], waiting);
    indexer.stop();

    let _indexer = start("30");
    db.shows(CREATED, &[&recent]);
}
