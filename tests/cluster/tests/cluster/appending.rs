//! Appending many entries, in order or on a condition, and settling an unknown outcome.

use std::cell::Cell;
use std::pin::pin;
use std::thread;
use std::time::Duration;

use bytesize::MIB;
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use milonga_client::{AppendId, Bytes, Client, Error, MAX_PAYLOAD, Offset, StreamId};
use milonga_local::{ClusterOptions, ClusterShape, LocalCluster};
use tokio::time::{sleep, timeout};

use crate::support::{
    Cli, LIMIT, bounded, connect, first_chain, leave_hole, noise, on_every_shape, one_thread,
    patient, read_all, start, wide,
};

on_every_shape!(
    each_of_many_entries_is_at_the_offset_that_it_was_given,
    a_producer_keeps_its_order_among_other_writers,
    one_of_the_appends_that_race_on_a_condition_wins,
);

const SHORT_TIMEOUT: Duration = Duration::from_secs(2);

fn numbered(count: usize) -> Vec<Bytes> {
    (0..count).map(|number| Bytes::from(format!("entry {number}"))).collect()
}

/// More than a run of small entries, with the smallest and the largest among them.
fn of_every_size() -> Vec<Bytes> {
    let mut payloads = numbered(5000);
    for (place, size) in [(0, 0), (7, 4096), (70, MAX_PAYLOAD), (71, 0), (72, 1 << 20), (4999, 0)] {
        payloads[place] = noise(place as u64, size);
    }
    payloads
}

/// Checks that a stream has these entries, in this order, and no others.
async fn assert_stream(client: &Client, stream: StreamId, expected: &[(Offset, Bytes)]) {
    let found = read_all(client.read_stream(stream, None)).await;
    let first_wrong = found.iter().zip(expected).position(|(found, entry)| found != entry);
    assert_eq!((found.len(), first_wrong), (expected.len(), None));
}

async fn produce(client: &Client, stream: StreamId, payloads: Vec<Bytes>) -> Vec<(Offset, Bytes)> {
    let (mut producer, mut receipts) = (client.producer(&[stream]), Vec::new());
    for payload in &payloads {
        receipts.push(producer.send(payload.clone()).await.unwrap());
    }
    producer.flush().await.unwrap();
    try_join_all(receipts).await.unwrap().into_iter().zip(payloads).collect()
}

async fn each_of_many_entries_is_at_the_offset_that_it_was_given(
    _: &mut LocalCluster,
    client: Client,
) {
    let (streams, mut payloads) = (["one", "other"].map(StreamId::named), of_every_size());
    assert_eq!(client.append_many(&streams, Vec::<Bytes>::new()).await, []);

    payloads.insert(100, vec![0; MAX_PAYLOAD + 1].into());
    let mut results = client.append_many(&streams, payloads.clone()).await;
    assert_eq!(results.len(), payloads.len());
    assert_eq!(results.remove(100), Err(Error::TooLarge(payloads.remove(100).len())));

    let mut expected = Vec::from_iter(results.into_iter().map(Result::unwrap).zip(payloads));
    expected.sort();
    for stream in streams {
        assert_stream(&client, stream, &expected).await;
    }
    assert!(read_all(client.read_log(None)).await == expected);
}

async fn a_producer_keeps_its_order_among_other_writers(
    cluster: &mut LocalCluster,
    client: Client,
) {
    let [own, neighbour, stranger] = ["own", "neighbour", "stranger"].map(StreamId::named);
    let another = connect(&cluster.endpoint()).await;
    let produced = tokio::join!(
        produce(&client, own, of_every_size()),
        produce(&client, neighbour, numbered(1000)),
        produce(&another, stranger, numbered(1000)),
        client.append_many(&[], numbered(1000)),
    );
    assert_stream(&client, own, &produced.0).await;
    assert_stream(&client, neighbour, &produced.1).await;
    assert_stream(&client, stranger, &produced.2).await;
    assert!(produced.3.iter().all(Result::is_ok));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_producer_appends_each_entry_once_and_in_order_through_the_kill_of_a_node() {
    for place_in_chain in [0, 2] {
        let (mut cluster, client) = start(ClusterOptions { min_copies: Some(2), ..wide() }).await;
        let victim = first_chain(&cluster).await.swap_remove(place_in_chain);
        let (stream, payloads) = (StreamId::named("s"), numbered(600));
        let epoch = client.epoch_age().await.unwrap().0;
        let (mut producer, mut receipts) = (client.producer(&[stream]), Vec::new());
        for payload in &payloads {
            receipts.push(producer.send(payload.clone()).await.unwrap());
            // A part is at most a stripe of four, so the kill finds most of these still to go.
            if receipts.len() == payloads.len() / 2 {
                receipts[0].clone().await.unwrap();
                cluster.server(&victim).kill();
            }
        }
        let offsets = bounded("the producer", try_join_all(receipts)).await.unwrap();
        let produced = Vec::from_iter(offsets.into_iter().zip(payloads));
        assert_stream(&client, stream, &produced).await;
        assert_ne!(client.epoch_age().await.unwrap().0, epoch);
    }
}

#[tokio::test]
async fn a_producer_that_refuses_an_entry_appends_nothing_after_it() {
    let (_cluster, client) = start(one_thread()).await;
    let too_large = Error::TooLarge(MAX_PAYLOAD + 1);
    for earlier in [numbered(0), numbered(3)] {
        let stream = StreamId::named(format!("after {}", earlier.len()));
        let (mut producer, mut receipts) = (client.producer(&[stream]), Vec::new());
        for payload in &earlier {
            receipts.push(producer.send(payload.clone()).await.unwrap());
        }
        assert_eq!(producer.send(vec![0; MAX_PAYLOAD + 1]).await.err(), Some(too_large.clone()));
        assert_eq!(producer.send("later").await.err(), Some(Error::Abandoned));
        assert_eq!(producer.flush().await, Err(too_large.clone()));
        let offsets = try_join_all(receipts).now_or_never().expect("a flush waits").unwrap();
        assert_stream(&client, stream, &Vec::from_iter(offsets.into_iter().zip(earlier))).await;
    }
}

/// No run ends while the head is paused, so offsets show the order in which entries left the client.
#[tokio::test(flavor = "multi_thread", worker_threads = 8)]
async fn an_entry_does_not_wait_for_as_long_as_another_thread_sends_full_runs() {
    const RUNS: usize = 20;
    // With this many in flight, an entry waits for company.
    const IN_FLIGHT: usize = 3;
    let (mut cluster, client) = start(patient()).await;
    let (layout, head) = (cluster.ready().await.unwrap(), first_chain(&cluster).await.remove(0));
    let sequencer = cluster.endpoint().dialer().peer(layout.sequencer.clone().unwrap().address);
    let queue = |streams: Vec<StreamId>, payload: Bytes| {
        let client = client.clone();
        let mut append = async move { client.multiappend(&streams, payload).await }.boxed();
        assert!((&mut append).now_or_never().is_none());
        append
    };
    cluster.server(&head).pause().unwrap();

    let (busy, a_run_by_itself) = (StreamId::named("busy"), noise(0, 129 << 10));
    let (mut runs, mut lone, mut from) = (Vec::new(), Vec::new(), Offset(0));
    while runs.len() < RUNS {
        runs.push(queue(vec![busy], a_run_by_itself.clone()));
        // The client's task has seen each run before the next comes, however busy the machine is.
        let granted = sequencer.tail(layout.epoch_id(), Some(busy), from, LIMIT.into()).await;
        from = granted.unwrap().1.filter(|last| *last >= from).expect("a run goes at once").next();
        // One thread may happen to have this one's lane.
        while runs.len() == IN_FLIGHT && lone.len() < 3 {
            let append = || queue(Vec::new(), "lone".into());
            lone.push(thread::scope(|scope| scope.spawn(append).join().unwrap()));
        }
        sleep(Duration::from_millis(1)).await;
    }
    cluster.server(&head).resume().unwrap();
    let (runs, lone) = (try_join_all(runs).await.unwrap(), try_join_all(lone).await.unwrap());
    assert!(lone.iter().all(|offset| *offset < runs[RUNS - 1]), "{lone:?} among {runs:?}");
}

#[tokio::test]
async fn callers_that_outrun_a_paused_log_wait_and_lose_nothing() {
    const ENTRY: usize = 64 << 10;
    const ROOM: usize = (16 << 20) / ENTRY;
    let shape = ClusterShape { drive_size: 128 * MIB, ..patient().shape };
    let (cluster, client) = start(ClusterOptions { shape, ..patient() }).await;
    let [ordered, many, loose] = ["ordered", "many", "loose"].map(StreamId::named);
    let payload = |number: usize| noise(number as u64, ENTRY);
    cluster.pause_all().unwrap();

    let append = |number| {
        let (client, payload) = (client.clone(), payload(number));
        async move { (client.multiappend(&[loose], payload.clone()).await.unwrap(), payload) }
    };
    let (mut producer, mut receipts) = (client.producer(&[ordered]), Vec::new());
    let brief = Duration::from_millis(200);
    while let Ok(receipt) = timeout(brief, producer.send(payload(receipts.len()))).await {
        receipts.push(receipt.unwrap());
        assert!(receipts.len() < ROOM + ROOM / 4, "the producer has no bound");
    }
    assert!(receipts.len() > ROOM / 2, "it had room for only {} entries", receipts.len());
    let taken = Cell::new(0);
    let payloads = (0..ROOM + ROOM / 2).map(payload).inspect(|_| taken.update(|it| it + 1));
    let streams = [many];
    let mut all_at_once = pin!(client.append_many(&streams, payloads));
    assert!(timeout(brief, &mut all_at_once).await.is_err());
    assert!((ROOM / 2..=ROOM + 1).contains(&taken.get()), "it took {} entries", taken.get());
    let mut appends = tokio::spawn(join_all((0..ROOM / 2).map(append)));
    assert!(timeout(brief, &mut appends).await.is_err());

    cluster.resume_all().unwrap();
    let offsets = all_at_once.await.into_iter().map(Result::unwrap);
    let mut appended = Vec::from_iter(offsets.zip((0..).map(payload)));
    appended.sort();
    assert_stream(&client, many, &appended).await;
    // The send that was dropped queued nothing.
    receipts.push(producer.send(payload(receipts.len())).await.unwrap());
    let offsets = try_join_all(receipts).await.unwrap();
    assert_stream(&client, ordered, &Vec::from_iter(offsets.into_iter().zip((0..).map(payload))))
        .await;
    let mut appended = appends.await.unwrap();
    appended.sort();
    assert_stream(&client, loose, &appended).await;
}

async fn one_of_the_appends_that_race_on_a_condition_wins(
    cluster: &mut LocalCluster,
    client: Client,
) {
    let stream = StreamId::named("s");
    let clients = [client.clone(), connect(&cluster.endpoint()).await];
    let mut winners: Vec<(Offset, Bytes)> = Vec::new();
    for round in 0..8 {
        let last = winners.last().map(|(offset, _)| *offset);
        let payload = |racer: usize| Bytes::from(format!("{round} {racer}"));
        let race =
            (0..6).map(|racer| clients[racer % 2].append_after(stream, last, payload(racer)));
        let results = join_all(race).await;
        let winner = results.iter().position(Result::is_ok).expect("one wins");
        let offset = results[winner].clone().unwrap();
        let is_told = |result: &&Result<_, _>| matches!(result, Err(Error::ConditionFailed { last, .. }) if *last == Some(offset));
        assert_eq!(results.iter().filter(is_told).count(), results.len() - 1, "{results:?}");
        winners.push((offset, payload(winner)));
    }
    assert_stream(&client, stream, &winners).await;
    assert_eq!(read_all(client.read_log(None)).await, winners);
}

#[tokio::test]
async fn a_condition_names_exactly_the_last_entry_of_its_own_stream() {
    let (cluster, client) = start(one_thread()).await;
    let [stream, other] = ["s", "other"].map(StreamId::named);
    let refusal = async |last| match client.append_after(stream, last, "refused").await {
        Err(Error::ConditionFailed { last, .. }) => last,
        result => panic!("after {last:?}: {result:?}"),
    };
    let elsewhere = client.multiappend(&[other], "elsewhere").await.unwrap();
    assert_eq!(refusal(Some(elsewhere)).await, None);
    let first = client.append_after(stream, None, "").await.unwrap();
    let hole = leave_hole(&cluster.endpoint(), &[stream]).await;
    for wrong in [None, Some(elsewhere), Some(hole), Some(Offset(1000))] {
        assert_eq!(refusal(wrong).await, Some(first));
    }

    let largest = noise(0, MAX_PAYLOAD);
    let second = client.multiappend_after(stream, Some(first), &[other], largest.clone()).await;
    let second = (second.unwrap(), largest);
    assert_stream(&client, stream, &[(first, Bytes::new()), second.clone()]).await;
    assert_stream(&client, other, &[(elsewhere, "elsewhere".into()), second.clone()]).await;

    client.trim_stream(stream, second.0).await.unwrap();
    let overtaken = client.append_after(stream, Some(first), "refused").await;
    assert!(matches!(overtaken, Err(Error::Trimmed { below, .. }) if below == second.0));
    client.append_after(stream, Some(second.0), "third").await.unwrap();
}

/// A client that is connected to every server, and soon gives up.
async fn hasty(cluster: &LocalCluster) -> Client {
    let config = cluster.endpoint().config().timeout(SHORT_TIMEOUT);
    let client = Client::connect_with(config).await.unwrap();
    client.append("first").await.unwrap();
    client
}

#[track_caller]
fn id_of(result: Result<Offset, Error>) -> AppendId {
    match result {
        Err(Error::OutcomeUnknown { offset, id: Some(id), .. }) if id.offset() == offset => id,
        _ => panic!("{result:?}"),
    }
}

#[tokio::test]
async fn an_append_that_reached_the_head_is_settled_as_done_and_its_producer_goes_no_further() {
    let (mut cluster, client) = start(patient()).await;
    let (stream, mirror) = (StreamId::named("s"), first_chain(&cluster).await.remove(1));
    let mut producer = hasty(&cluster).await.producer(&[stream]);
    cluster.server(&mirror).pause().unwrap();
    // No part holds both.
    let in_doubt = producer.send("in doubt").await.unwrap();
    let behind = producer.send(noise(0, MAX_PAYLOAD)).await.unwrap();
    let id = id_of(in_doubt.await);
    assert_eq!(behind.await, Err(Error::Abandoned));
    assert_eq!(id_of(producer.flush().await.map(|()| Offset(0))), id);
    assert_eq!(producer.send("later").await.err(), Some(Error::Abandoned));

    cluster.server(&mirror).resume().unwrap();
    let cli = Cli(cluster.cluster_file_path());
    assert_eq!(cli.run(&format!("log settle {id}")).await.ok(), format!("{}\n", id.offset()));
    assert_eq!(client.settle(id.to_string().parse().unwrap()).await, Ok(Some(id.offset())));
    assert_stream(&client, stream, &[(id.offset(), "in doubt".into())]).await;
}

#[tokio::test]
async fn an_append_that_died_with_the_head_is_settled_as_not_done() {
    let (mut cluster, client) = start(patient()).await;
    let (head, writer) = (first_chain(&cluster).await.remove(0), hasty(&cluster).await);
    cluster.server(&head).pause().unwrap();
    let id = id_of(writer.append("twin").await);
    cluster.server(&head).restart().await.unwrap();
    bounded("a healthy cluster", cluster.healthy()).await.unwrap();

    // The new epoch may grant the offset again, and then it has another's entry that looks the same.
    assert_eq!(client.settle(id).await, Ok(None));
    let twin = client.append("twin").await.unwrap();
    assert_eq!(client.settle(id).await, Ok(None));
    let (cli, settle) = (Cli(cluster.cluster_file_path()), format!("log settle {id}"));
    assert_eq!(cli.run(&settle).await.fails(1, "was not done"), "");
    assert_eq!(cli.run(&format!("{settle} --json")).await.fails(1, ""), "{\"offset\":null}\n");
    let expected = [(Offset(0), "first".into()), (twin, "twin".into())];
    assert_eq!(read_all(client.read_log(None)).await, expected);
}
