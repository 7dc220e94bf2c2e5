//! The dashboard, in a real browser.

use std::process::Command;

use nix::unistd::Uid;

use super::world::{World, hex};

/// The page's markup once its scripts have drawn it.
fn rendered(world: &World, query: &str) -> String {
    let names = ["chromium", "chromium-browser", "google-chrome"];
    let program = names.into_iter().find_map(|name| which::which(name).ok()).expect("install Chromium for this test");
    let profile = tempfile::tempdir().unwrap();
    let output = Command::new(program)
        .args(["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"])
        .args(["--disable-background-networking", "--disable-component-update", "--no-proxy-server"])
        .arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
        .args(Uid::effective().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}", profile.path().display()))
        .args(["--virtual-time-budget=1500", "--dump-dom"])
        .arg(format!("http://127.0.0.1:{}/dashboard{query}", world.api.port))
        .output()
        .unwrap();
    let page = String::from_utf8_lossy(&output.stdout);
    let body = page.split_once("<body>").and_then(|(_, rest)| rest.split_once("<script"));
    body.unwrap_or_else(|| panic!("{output:?}")).0.into()
}

#[track_caller]
fn assert_shows(page: &str, texts: &[&str]) {
    for text in texts {
        assert!(page.contains(text), "no {text:?} in {page}");
    }
}

#[test]
fn it_draws_the_chains_the_actors_and_an_owners_twaps() {
    let world = World::shared();
    let page = rendered(&world, &format!("?owner={}", hex("alice")));
    assert_shows(&page, &[">ready<", "<h3 class=\"\">gnosis<", "<h3 class=\"\">mainnet<", "100% of history"]);
    assert_shows(&page, &["Supervisor", "DbWriter", "Follower", "CancellationWatcher", ">running<"]);
    assert_shows(&page, &["1 to 3 of 3", "fill: partial", "2 cancelled: parent removed", " through "]);

    let twap = page.split("<article").find(|card| card.contains("6 parts")).unwrap();
    let parts = twap.split("class=\"part ").skip(1).take(6).map(|rest| rest.split('"').next().unwrap().trim());
    assert_eq!(
        Vec::from_iter(parts),
        ["fulfilled filled", "expired posted_not_filled", "expired never_posted", "open", "unconfirmed", "unconfirmed"]
    );
}

#[test]
fn it_says_what_is_wrong_with_a_twap_or_a_search() {
    let world = World::shared();
    assert_shows(&rendered(&world, ""), &["1 to 5 of 5", "invalid: invalid num parts"]);
    assert_shows(&rendered(&world, "?owner=%3Cb%3Ecow"), &["\"&lt;b&gt;cow\" is not an address"]);
}
