//! What no comparison with ZooKeeper can show. `tests/cluster/zookeeper` makes that.

use std::time::Duration;

use milonga_runtime::{Object, Place, encoding};

use super::effect::TxnResult;
use super::txn::{RequestBatch, TxnKind};
use super::*;
use crate::lease::Expiry;

fn apply(view: &mut NamespaceView, update: &TxnKind) -> TxnResult {
    view.apply(encoding::decode(&encoding::encode(update).unwrap()).unwrap(), Place::PENDING)
}

fn ask(
    view: &mut NamespaceView,
    by: Option<Attachment>,
    time: i64,
    op: Op,
) -> Result<Effect, Refusal> {
    let requests = vec![vec![op].into()];
    let batch =
        RequestBatch { by, ids: vec![Identity::superuser()], time, requests, principals: false };
    let effects = apply(view, &TxnKind::Batch(batch)).into_only_request();
    effects.map(|mut effects| effects.remove(0)).map_err(|(_, why)| why)
}

fn create(path: &str, mode: Mode) -> Op {
    Op::Create { path: path.into(), data: None, mode }
}

fn attached(output: TxnResult) -> Option<Attachment> {
    if let TxnResult::Attached(attachment, _) = output { Some(attachment) } else { None }
}

fn open(view: &mut NamespaceView) -> Attachment {
    attached(apply(view, &TxnKind::Open([7; 16], Duration::from_secs(1)))).unwrap()
}

#[test]
fn a_late_write_through_an_earlier_attachment_is_refused() {
    let view = &mut NamespaceView::default();
    let first = open(view);
    assert_eq!(attached(apply(view, &TxnKind::Attach(first.0, [8; 16]))), None);
    let second = attached(apply(view, &TxnKind::Attach(first.0, [7; 16])));
    let write = || create("/a", Mode::new(Lifetime::Ephemeral));
    assert_eq!(ask(view, Some(first), 0, write()).unwrap_err(), Refusal::SessionMoved);
    apply(view, &TxnKind::Close(first));
    assert_eq!(ask(view, second, 0, write()).unwrap().stat.owner, Some(first.0));
    apply(view, &TxnKind::Close(second.unwrap()));
    assert_eq!(ask(view, second, 0, write()).unwrap_err(), Refusal::SessionExpired);
}

#[test]
fn a_session_from_a_checkpoint_ends_with_all_its_nodes_in_one_change() {
    let mut view = NamespaceView::default();
    let (session, other) = (open(&mut view), open(&mut view));
    let mode = || Mode::new(Lifetime::Ephemeral).sequential();
    for _ in 0..100_000 {
        ask(&mut view, Some(session), 0, create("/n", mode())).unwrap();
    }
    ask(&mut view, Some(other), 0, create("/other", mode())).unwrap();
    let mut view: NamespaceView = encoding::decode(&encoding::encode(&view).unwrap()).unwrap();
    let zxid = view.zxid();
    assert_eq!(apply(&mut view, &TxnKind::Close(session)).effects().count(), 100_000);
    assert_eq!(Vec::from_iter(view.nodes().children("/")), ["other0000100000", "zookeeper"]);
    assert_eq!((view.zxid(), view.nodes().ephemerals()), (zxid + 1, 1));
}

#[test]
fn sequential_names_stay_in_order_past_two_to_the_31() {
    let view = &mut NamespaceView::default();
    let image = Image { creates: (1 << 31) - 1, acl: Grant::open(), ..Image::default() };
    ask(view, None, 0, Op::Adopt { path: "/q".into(), image: image.into() }).unwrap();
    for _ in 0..2 {
        ask(view, None, 0, create("/q/", Mode::default().sequential())).unwrap();
    }
    assert_eq!(Vec::from_iter(view.nodes().children("/q")), ["2147483647", "2147483648"]);
}

#[test]
fn a_sweep_takes_only_what_is_still_due() {
    let view = &mut NamespaceView::default();
    for path in ["/old", "/touched", "/parent"] {
        ask(view, None, 1000, create(path, Mode::new(Lifetime::Ttl { millis: 50 }))).unwrap();
    }
    for path in ["/unused", "/emptied"] {
        ask(view, None, 1000, create(path, Mode::new(Lifetime::Container))).unwrap();
    }
    ask(view, None, 1000, create("/emptied/child", Mode::default())).unwrap();
    ask(view, None, 1000, Op::Delete { path: "/emptied/child".into(), version: None }).unwrap();
    assert_eq!(Vec::from_iter(view.nodes().due_at(1049)), ["/emptied"]);

    let sweep = TxnKind::Sweep(1050, view.nodes().due_at(1050).map(String::from).collect());
    ask(view, None, 1040, Op::SetData { path: "/touched".into(), data: None, version: None })
        .unwrap();
    ask(view, None, 1040, create("/parent/child", Mode::default())).unwrap();
    let output = apply(view, &sweep);
    assert_eq!(Vec::from_iter(output.effects().map(|it| &it.path)), ["/emptied", "/old"]);
    assert_eq!(Vec::from_iter(view.nodes().due_at(u64::MAX)), ["/touched"]);
}

#[test]
fn a_principal_that_format_1_refused_is_refused_again() {
    let view = &mut NamespaceView::default();
    let acl = vec![Grant { rights: Rights::ALL, to: Identity::sasl("kafka") }];
    let op = create("/a", Mode::default().acl(acl));
    assert_eq!(ask(view, None, 0, op.clone()).unwrap_err(), Refusal::InvalidAcl);
    apply(view, &Txn::request(None, Vec::new(), [op].into()).0).into_only_request().unwrap();
}

#[test]
fn an_address_is_matched_by_its_prefix_within_its_family() {
    for (network, address, is_named) in [
        ("10.1.0.0/16", "10.1.255.3", true),
        ("10.1.0.0/16", "::ffff:10.1.0.1", true),
        ("10.1.0.0/16", "10.2.0.0", false),
        ("10.1.0.1", "10.1.0.0", false),
        ("0.0.0.0/0", "::1", false),
        ("fd00::/8", "fd12::1", true),
    ] {
        let to = Identity { scheme: "ip".into(), id: network.into() };
        let acl = Acl::admit(&[Grant { rights: Rights::READ, to }], &[]).unwrap();
        let caller = [Identity::ip(address.parse().unwrap())];
        assert_eq!(
            Acl::plain(&acl).permits(&caller, Rights::READ),
            is_named,
            "{address} in {network}"
        );
    }
}

#[test]
fn long_data_is_neither_copied_by_a_child_nor_left_behind() {
    let view = &mut NamespaceView::default();
    let size = |view: &NamespaceView| encoding::encode(view).unwrap().len();
    let long = Some(vec![7; 1 << 20]);
    let set = |data| Op::SetData { path: "/p".into(), data, version: None };
    ask(view, None, 0, create("/p", Mode::default())).unwrap();
    ask(view, None, 0, set(long.clone())).unwrap();
    let before = view.nodes().get("/p").unwrap().data.unwrap().as_ptr();
    ask(view, None, 0, create("/p/child", Mode::default())).unwrap();
    let after = view.nodes().get("/p").unwrap().data;
    assert!(after == long.as_deref() && after.unwrap().as_ptr() == before);

    ask(view, None, 0, set(None)).unwrap();
    assert!(view.nodes().get("/p").unwrap().data.is_none() && size(view) < 1000);
    ask(view, None, 0, set(long)).unwrap();
    for path in ["/p/child", "/p"] {
        ask(view, None, 0, Op::Delete { path: path.into(), version: None }).unwrap();
    }
    assert!(size(view) < 1000);
}

#[test]
fn auth_means_the_digests_of_that_moment_and_they_go_with_their_last_node() {
    let mut view = NamespaceView::default();
    let [ana, bo] = ["ana:1", "bo:2"].map(Identity::digest);
    let all = |to: &Identity| Grant { rights: Rights::ALL, to: to.clone() };
    let private = |path| create(path, Mode::default().acl(vec![all(&Identity::creator())]));
    let first = open(&mut view);
    for (identity, path) in [(&ana, "/a"), (&bo, "/b")] {
        apply(&mut view, &TxnKind::Identify(first, vec![format!("digest:{}", identity.id)]));
        ask(&mut view, Some(first), 0, private(path)).unwrap();
    }
    // A new connection has not logged in, and the old one no longer can.
    let second = attached(apply(&mut view, &TxnKind::Attach(first.0, [7; 16])));
    apply(&mut view, &TxnKind::Identify(first, vec![format!("digest:{}", ana.id)]));
    assert_eq!(ask(&mut view, second, 0, private("/c")).unwrap_err(), Refusal::InvalidAcl);

    let view = &mut encoding::decode::<NamespaceView>(&encoding::encode(&view).unwrap()).unwrap();
    ask(view, None, 0, create("/a/child", Mode::default())).unwrap();
    let acl = |path| view.nodes().get(path).unwrap().acl.grants();
    assert_eq!([acl("/a"), acl("/b")], [vec![all(&ana)], vec![all(&ana), all(&bo)]]);
    ask(view, None, 0, Op::SetAcl { path: "/a".into(), acl: Grant::open(), version: None })
        .unwrap();
    let deleted = ask(view, None, 0, Op::Delete { path: "/b".into(), version: None }).unwrap();
    assert_eq!(deleted.acl().grants(), [all(&ana), all(&bo)]);
    assert!(view.nodes().digests.is_empty());

    let other = open(view);
    for by in [second.unwrap(), other] {
        apply(view, &TxnKind::Identify(by, vec![format!("digest:{}", ana.id)]));
    }
    let expiry: Expiry = encoding::decode(&encoding::encode(&(other.0, 0)).unwrap()).unwrap();
    apply(view, &TxnKind::Expire(vec![expiry]));
    apply(view, &TxnKind::Close(second.unwrap()));
    assert!(view.nodes().digests.is_empty());
}
