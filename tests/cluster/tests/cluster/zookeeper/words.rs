//! The four-letter words, against a real ZooKeeper's.

use std::collections::BTreeMap;
use std::net::TcpListener;

use milonga_zookeeper::protocol::op;

use super::calls::{Calls, EPHEMERAL};
use super::{Server, Site, four_letters};
use crate::support::eventually;

const REFUSED: &str = "is not executed because it is not in the whitelist.\n";

async fn ask(server: &Server, word: &str) -> String {
    four_letters(&server.address, word).await.unwrap()
}

/// The names and values of `mntr` or `conf`. Solr takes any other line for an error.
async fn table(server: &Server, word: &str) -> BTreeMap<String, String> {
    let separator = if word == "mntr" { '\t' } else { '=' };
    let answer = ask(server, word).await;
    let pairs = answer.lines().map(|line| line.split_once(separator).expect(line));
    pairs.map(|(name, value)| (name.into(), value.into())).collect()
}

/// The text with a `#` for each word that starts with a digit, such as a number or an address.
fn layout(text: &str) -> String {
    let is_in_word = |c: char| c.is_alphanumeric() || c == '.';
    let blank = |piece: &str| match piece.starts_with(|c: char| c.is_ascii_digit()) {
        true => format!("#{}", piece.trim_start_matches(is_in_word)),
        false => piece.into(),
    };
    text.split_inclusive(|c| !is_in_word(c)).map(blank).collect()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = text.split_once(start).expect(start).1;
    rest.split_once(end).expect(end).0
}

/// What a server says of two clients, without what must differ between two servers.
async fn comparable_answers(server: &Server) -> Vec<String> {
    let mut clients = [server.client().await, server.client().await];
    clients[0].create("/mine", b"data", EPHEMERAL).ok().await;
    clients[0].read(op::EXISTS, "/absent", true).reply().await;
    for client in &mut clients {
        client.read(op::GET_DATA, "/mine", true).ok().await;
    }
    let session = format!("{:#x}", clients[0].session.id);
    // ZooKeeper counts a reply only after it has sent it.
    let connection = eventually(async || {
        let cons = ask(server, "cons").await;
        let is_wanted = |line: &&str| line.contains(&format!("sid={session},lop=GETD,"));
        cons.lines().find(is_wanted).map(String::from).ok_or(cons.clone())
    })
    .await;
    let (dump, stat) = (ask(server, "dump").await, ask(server, "stat").await);
    let (mntr, conf) = (table(server, "mntr").await, table(server, "conf").await);
    assert_eq!(conf["clientPort"], server.address.rsplit(':').next().unwrap());
    let owner = dump.lines().find(|line| line.ends_with(&format!("sessionId: {session}")));
    vec![
        ask(server, "wchs").await,
        layout(&connection),
        between(&connection, ",to=", ",lzxid=").into(),
        between(&dump, "ephemeral nodes dump:", "Connections Sets").replace(&session, "SESSION"),
        layout(owner.unwrap()),
        layout(between(&stat, "Clients:\n", "\n")),
        layout(between(&stat, "\n\n", "Mode: ")),
        layout(between(&ask(server, "srvr").await, " UTC\n", "Mode: ")),
        ["global_sessions", "local_sessions", "ephemerals_count", "watch_count"]
            .map(|name| mntr[&format!("zk_{name}")].as_str())
            .join(" "),
        conf["maxSessionTimeout"].clone(),
    ]
}

#[tokio::test]
async fn answers_have_zookeepers_layout_and_figures() {
    let (site, zookeeper) = tokio::join!(Site::start(), Server::zookeeper());
    let gateway = site.gateway("--four-letter-words * --threads 2").await;
    assert_eq!(comparable_answers(&gateway).await, comparable_answers(&zookeeper).await);

    let (ours, theirs) = (table(&gateway, "mntr").await, table(&zookeeper, "mntr").await);
    for (name, value) in &ours {
        let is_text = ["zk_version", "zk_server_state"].contains(&name.as_str());
        assert!(theirs.contains_key(name), "{name}");
        assert!(is_text || value.parse::<f64>().is_ok(), "{name} is {value}");
    }
    for name in ["approximate_data_size", "open_file_descriptor_count", "response_bytes"] {
        assert!(ours[&format!("zk_{name}")].parse::<u64>().unwrap() > 0, "{name}");
    }
    // The clients may have left, and what they did still counts.
    assert_eq!([&ours["zk_packets_received"], &ours["zk_packets_sent"]], ["4", "4"]);
    assert!(ask(&gateway, "dump").await.contains("\t600000ms\n"));
    let theirs = table(&zookeeper, "conf").await;
    let ours = table(&gateway, "conf").await.into_keys();
    assert_eq!(Vec::from_iter(ours.filter(|name| !theirs.contains_key(name))), ["jute.maxbuffer"]);
}

#[tokio::test]
async fn words_that_show_sessions_or_paths_are_off_unless_listed() {
    let site = Site::start().await;
    let (usual, listing) =
        tokio::join!(site.gateway(""), site.gateway("--four-letter-words ruok,cons"));
    for (gateway, wanted) in [
        (&usual, "conf envi isro mntr ruok srvr stat wchs"),
        (&listing, "cons envi mntr ruok srvr"),
    ] {
        let mut answered = Vec::new();
        for word in "conf cons dump envi isro mntr ruok srvr stat wchp wchs".split(' ') {
            answered.extend((!ask(gateway, word).await.ends_with(REFUSED)).then_some(word));
        }
        assert_eq!(answered.join(" "), wanted);
    }
    assert!(ask(&usual, "srvr").await.contains("\nMode: follower\n"));
    site.cli.run("zk --four-letter-words ruok,dirs").await.fails(2, "no word \"dirs\"");
}

/// Waits until each gateway has its state, and a leader its count of followers.
async fn until_states(gateways: &[Server], wanted: &[&str]) {
    eventually(async || {
        let mut states = Vec::new();
        for gateway in gateways {
            let figures = table(gateway, "mntr").await;
            let followers = figures.get("zk_synced_followers").map(|count| format!(" of {count}"));
            states.push(figures["zk_server_state"].clone() + &followers.unwrap_or_default());
        }
        if states == wanted { Ok(()) } else { Err(states) }
    })
    .await;
}

#[tokio::test]
async fn one_gateway_of_an_ensemble_calls_itself_the_leader() {
    let site = Site::start().await;
    // Nothing else that a test starts listens on these addresses, so the ports stay free.
    let free = |host| TcpListener::bind((host, 0)).unwrap().local_addr().unwrap().to_string();
    let members = ["127.0.0.41", "127.0.0.42", "127.0.0.43"].map(free);
    let (ensemble, mut gateways) = (format!("--ensemble {}", members.join(",")), Vec::new());
    for member in &members {
        gateways.push(site.gateway(&format!("--listen {member} {ensemble}")).await);
    }
    until_states(&gateways, &["leader of 2", "follower", "follower"]).await;
    assert_eq!(table(&gateways[2], "conf").await["serverId"], "3");
    gateways.remove(0);
    until_states(&gateways, &["leader of 1", "follower"]).await;

    gateways.clear();
    let alone = site.gateway(&format!("--listen {0} --ensemble {0}", members[0])).await;
    until_states(&[alone], &["standalone"]).await;
    let stranger = format!("zk --listen 127.0.0.1:0 {ensemble}");
    site.cli.run(&stranger).await.fails(2, "--ensemble lacks this gateway");
}
