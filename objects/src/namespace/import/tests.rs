//! Imports, as a view plays them. `tests/cluster/zookeeper` has those from real servers.

use milonga_runtime::{Object, Place, encoding};

use super::*;
use crate::lease::Leased;
use crate::namespace::server::NamespaceView;
use crate::namespace::{Action, Identity, Mode, Op, Refusal};

const TIMEOUT: Duration = Duration::from_secs(1);
const FOREIGN: LeaseId = LeaseId(0x0100_0000_0001_0000);

/// Each update, and the view after it, goes through its stored form.
fn apply(view: &mut NamespaceView, txn: impl Into<Txn>) -> TxnResult {
    let txn = encoding::decode(&encoding::encode(&txn.into()).unwrap()).unwrap();
    let result = view.apply(txn, Place::PENDING);
    *view = encoding::decode(&encoding::encode(view).unwrap()).unwrap();
    result
}

fn create(view: &mut NamespaceView, by: Option<Attachment>, path: &str, lifetime: Lifetime) {
    let op = Op::Create { path: path.into(), data: None, mode: Mode::new(lifetime) };
    let txn = Txn::request(by, vec![Identity::superuser()], [op].into());
    apply(view, txn).into_only_request().unwrap();
}

fn open(view: &mut NamespaceView) -> Attachment {
    let result = apply(view, Txn::create_session(TIMEOUT).unwrap().0);
    let TxnResult::Attached(attachment, _) = result else { panic!("{result:?}") };
    attachment
}

fn plan(top: &str, sessions: &[LeaseId]) -> Import {
    let session =
        |id: &LeaseId| ImportedSession { id: *id, password: Some([1; 16]), timeout: TIMEOUT };
    let sessions = sessions.iter().map(session).collect();
    Import { top: top.into(), overwrite: true, zxid: 500, sessions, timeout: TIMEOUT }
}

fn node(path: &str) -> ImportedNode<'_> {
    ImportedNode { path, czxid: 7, mzxid: 8, pzxid: 9, ..ImportedNode::default() }
}

fn ephemeral(path: &str, owner: LeaseId) -> ImportedNode<'_> {
    ImportedNode { lifetime: Lifetime::Ephemeral, owner: Some(owner), ..node(path) }
}

fn stage(
    view: &mut NamespaceView,
    import: &Import,
    nodes: &[ImportedNode<'_>],
) -> Result<LeaseId, ImportError> {
    let (top, overwrite) = (import.top.clone(), import.overwrite);
    let begin = Step::Begin { top, overwrite, password: [2; 16], timeout: TIMEOUT };
    staging(Ok(apply(view, begin)))?;
    let session = view.importer().unwrap();
    for chunk in import.chunks(nodes.iter().copied()) {
        staging(Ok(apply(view, Step::Stage(session, chunk?))))?;
    }
    Ok(session)
}

fn commit(view: &mut NamespaceView, session: LeaseId) -> Result<Arc<Imported>, ImportError> {
    let result = staging(Ok(apply(view, Step::Commit(session, 500))))?;
    let TxnResult::Imported(imported) = result else { panic!("{result:?}") };
    Ok(imported)
}

fn import(
    view: &mut NamespaceView,
    import: &Import,
    nodes: &[ImportedNode<'_>],
) -> Result<Arc<Imported>, ImportError> {
    stage(view, import, nodes).and_then(|session| commit(view, session))
}

/// Every path, once each node's count of children has been checked.
fn paths(view: &NamespaceView) -> Vec<String> {
    let checked = |(path, node): (String, crate::namespace::Node<'_>)| {
        assert_eq!(node.stat().children as usize, view.nodes().children(&path).count(), "{path}");
        path
    };
    let mut paths = Vec::from_iter(view.nodes().subtree("/").map(checked));
    paths.retain(|path| !super::super::nodes::RESERVED.contains(&path.as_str()));
    paths.sort();
    paths
}

#[test]
fn a_subtree_replaces_the_old_one_and_tells_what_changed() {
    let view = &mut NamespaceView::default();
    create(view, None, "/other", Lifetime::Persistent);
    let first = ["/a", "/a/b", "/a/b/gone", "/a/b/gone/too", "/a/b/same", "/a/b/set", "/a/b/twin"];
    import(view, &plan("/a/b", &[]), &first.map(node)).unwrap();
    let root = view.nodes().get("/").unwrap().stat();
    assert_eq!((root.pzxid, root.children, view.zxid()), (501, 3, 501));

    let Attachment(away, _) = open(view);
    let seen = view.zxid();
    assert_eq!(view.watched_until(away, seen), seen);
    let long = vec![3; 3 * CHUNK];
    let second = [
        ImportedNode { data: Some(b"an ancestor that is there stays"), ..node("/a") },
        node("/a/b"),
        node("/a/b/new"),
        node("/a/b/same"),
        ImportedNode { data: Some(&long), ..node("/a/b/set") },
        ImportedNode { czxid: 8, ..node("/a/b/twin") },
    ];
    let imported = import(view, &plan("/a/b", &[]), &second).unwrap();
    let effects =
        Vec::from_iter(imported.effects().map(|it| format!("{:?} {}", it.action, it.path)));
    let expected = "Deleted /a/b/gone/too, Deleted /a/b/twin, Deleted /a/b/gone, \
                    Created /a/b/new, DataSet /a/b/set, Created /a/b/twin";
    assert_eq!(effects.join(", "), expected);
    let expected = ["/a", "/a/b", "/a/b/new", "/a/b/same", "/a/b/set", "/a/b/twin", "/other"];
    assert_eq!(paths(view), expected);
    let data = |path| view.nodes().get(path).unwrap().data;
    assert!(data("/a").is_none() && data("/a/b/set") == Some(&long));
    assert!(view.watched_until(away, seen) < 7 && view.watched_until(away, 600) == 600);
}

#[test]
fn the_root_keeps_zookeepers_own_nodes_unless_the_import_has_some() {
    let view = &mut NamespaceView::default();
    create(view, None, "/zookeeper/quota/q", Lifetime::Persistent);
    let whole = &Import { overwrite: false, ..plan("/", &[]) };
    let occupied = import(view, whole, &["/", "/zookeeper"].map(node)).unwrap_err();
    assert_eq!(occupied, ImportError::Occupied("/zookeeper/quota/q".into()));
    let imported = import(view, whole, &["/", "/a"].map(node)).unwrap();
    let actions = Vec::from_iter(imported.effects().map(|effect| effect.action));
    assert_eq!(actions, [Action::DataSet, Action::Created]);
    assert_eq!(paths(view), ["/a", "/zookeeper/quota/q"]);
    assert_eq!(import(view, whole, &[]).unwrap_err(), ImportError::Occupied("/a".into()));
    import(view, &plan("/", &[]), &["/", "/zookeeper", "/zookeeper/quota/r"].map(node)).unwrap();
    assert_eq!(paths(view), ["/zookeeper/quota/r"]);
}

#[test]
fn an_import_that_does_not_finish_leaves_nothing() {
    let view = &mut NamespaceView::default();
    let owner = open(view);
    create(view, Some(owner), "/e", Lifetime::Ephemeral);
    let state = |view: &NamespaceView| (paths(view), view.zxid(), view.weight(), view.importer());
    let before = state(view);

    let careful = &Import { overwrite: false, ..plan("/a", &[FOREIGN]) };
    let cases: [(&Import, &[ImportedNode<'_>], &str, Refusal); 8] = [
        (careful, &[node("/a"), node("/a/b/c")], "/a/b", Refusal::NoNode),
        (careful, &[node("/a"), node("/a")], "/a", Refusal::NodeExists),
        (careful, &[node("/a"), node("/b")], "/b", Refusal::BadArguments),
        (careful, &[ImportedNode { mzxid: i64::MAX, ..node("/a") }], "/a", Refusal::BadArguments),
        (careful, &[ephemeral("/a", owner.0)], "/a", Refusal::SessionExpired),
        (
            careful,
            &[ephemeral("/a", FOREIGN), node("/a/b")],
            "/a",
            Refusal::NoChildrenForEphemerals,
        ),
        (careful, &[], "/a", Refusal::NoNode),
        (&plan("/e/f", &[]), &[node("/e"), node("/e/f")], "/e", Refusal::NoChildrenForEphemerals),
    ];
    for (plan, nodes, path, why) in cases {
        assert_eq!(import(view, plan, nodes).unwrap_err(), ImportError::Refused(path.into(), why));
        assert_eq!(state(view), before, "{nodes:?}");
    }

    let displaced = stage(view, careful, &[node("/a")]).unwrap();
    let closed = stage(view, careful, &[node("/a")]).unwrap();
    assert_eq!(commit(view, displaced).unwrap_err(), ImportError::Displaced);
    assert!(paths(view) == ["/e"] && view.weight() > before.2);
    apply(view, Txn::close_session(Attachment(closed, 0)));
    assert_eq!(commit(view, closed).unwrap_err(), ImportError::Displaced);
    assert_eq!(state(view), before);

    let overtaken = stage(view, careful, &[node("/a")]).unwrap();
    create(view, None, "/a", Lifetime::Persistent);
    assert_eq!(commit(view, overtaken).unwrap_err(), ImportError::Occupied("/a".into()));
}

#[test]
fn ids_that_the_namespace_has_leapt_over_are_adopted() {
    // This place is as far on as those of a cluster that has been restored.
    let view = &mut NamespaceView::default();
    assert!(open(view).0 > FOREIGN);
    assert_eq!(import(view, &plan("/a", &[FOREIGN]), &[node("/a")]).unwrap().renumbered(), 0);
    assert!(matches!(apply(view, Txn::attach(FOREIGN, [1; 16])), TxnResult::Attached(..)));

    let seen = view.zxid();
    assert_eq!(view.watched_until(FOREIGN, seen), seen);
    import(view, &plan("/a", &[FOREIGN]), &[node("/a")]).unwrap();
    assert!(view.watched_until(FOREIGN, seen) < 7);
}

#[test]
fn no_id_ever_names_two_sessions() {
    let view = &mut NamespaceView::default();
    let ended = open(view);
    apply(view, Txn::close_session(ended));
    let upcoming = LeaseId(ended.0.0 + 3);
    let nodes = [node("/a"), ephemeral("/a/ended", ended.0), ephemeral("/a/upcoming", upcoming)];
    let imported = import(view, &plan("/a", &[ended.0, upcoming]), &nodes).unwrap();
    assert_eq!(imported.renumbered(), 1);
    let owner = |path| view.nodes().get(path).unwrap().stat().owner.unwrap();
    let (new, kept) = (owner("/a/ended"), owner("/a/upcoming"));
    assert!(new > ended.0 && kept == upcoming);
    assert!(matches!(apply(view, Txn::attach(new, [1; 16])), TxnResult::Nothing));
    assert_eq!(Vec::from_iter(view.nodes().owned_by(new)), ["/a/ended"]);

    let TxnResult::Attached(first, _) = apply(view, Txn::attach(upcoming, [1; 16])) else {
        panic!("its client has its password")
    };
    apply(view, Txn::close_session(first));
    assert_eq!(paths(view), ["/a", "/a/ended"]);
    assert!(open(view).0 > upcoming);
    import(view, &plan("/a", &[upcoming]), &[node("/a")]).unwrap();
    apply(view, Txn::attach(upcoming, [1; 16]));
    assert!(view.leases().get(upcoming).is_some());
    assert_eq!(view.admits(first), Err(Refusal::SessionMoved));
}
