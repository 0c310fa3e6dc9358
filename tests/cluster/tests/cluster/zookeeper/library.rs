//! The namespace as a library object.

use std::time::Duration;

use milonga_objects::namespace::server::{Attachment, Txn};
use milonga_objects::namespace::{
    Action, Depth, Error, Grant, Identity, Lifetime, Mode, Op, Refusal, Rights,
};
use milonga_objects::{Counter, Error as RuntimeError, Namespace};
use milonga_zookeeper::protocol::op;

use super::Site;
use super::calls::{Calls, first};
use crate::support::{LIMIT, bounded};

fn refusal<T: std::fmt::Debug>(result: Result<T, Error>) -> Refusal {
    result.unwrap_err().refusal().unwrap()
}

#[tokio::test]
async fn a_program_and_a_gateway_share_one_namespace() -> Result<(), Error> {
    let site = Site::start().await;
    let (runtime, gateway) = (site.runtime().await, site.gateway("").await);
    let tree: Namespace = runtime.open("zookeeper").await?;
    let ((), mut watch) = tree.watch("/jobs", Depth::Children, |_| ()).await?;
    assert!(matches!(tree.session(Duration::ZERO).await, Err(Error::SessionTimeout(_))));
    let session = tree.session(LIMIT).await?;

    let mine = || Mode::new(Lifetime::Ephemeral).sequential();
    tree.create("/jobs", "", Mode::default()).await?;
    assert_eq!(refusal(tree.create("/jobs/", "", mine()).await), Refusal::BadArguments);
    let job = session.create("/jobs/", "first", mine()).await?;
    assert_eq!((job.path.as_str(), job.stat.owner), ("/jobs/0000000000", Some(session.id())));
    let mut client = gateway.client().await;
    assert_eq!(first(&client.read(op::GET_DATA, &job.path, false).ok().await), b"first");
    client.set(&job.path, b"second").ok().await;
    assert_eq!(tree.get(&job.path).await?.0, b"second");

    let delete = |path: &str| Op::Delete { path: path.into(), version: Some(1) };
    let refused = tree.multi([delete(&job.path), delete("/jobs")]).await.unwrap_err();
    assert!(matches!(refused, Error::Refused { why: Refusal::BadVersion, step: 1, .. }));
    assert_eq!(tree.children("/jobs").await?, ["0000000000"]);

    let owner = tree.acting_as([Identity::digest("ana:secret")]);
    let private = Mode::default().acl(vec![Grant { rights: Rights::ALL, to: Identity::creator() }]);
    owner.create("/jobs/private", "", private.clone()).await?;
    assert_eq!(refusal(tree.get("/jobs/private").await), Refusal::NoAuth);
    assert_eq!(refusal(tree.stat("/jobs/private").await), Refusal::NoAuth);
    assert!(owner.stat("/jobs/private").await?.is_some() && tree.stat("/none").await?.is_none());
    let crowd = tree.acting_as((0..100).map(|user| Identity::digest(&format!("{user}:secret"))));
    let create = Op::Create { path: "/".into(), data: None, mode: private.sequential() };
    assert_eq!(refusal(crowd.multi(vec![create.clone(); 100]).await), Refusal::InvalidAcl);
    crowd.multi([create]).await?;

    let (counter, mut guarded) = (runtime.open::<Counter>("done").await?, runtime.begin());
    session.require_in(&mut guarded).await?;
    counter.add_in(&mut guarded, 1)?;
    let ended = Namespace::clone(&session);
    session.close().await?;
    assert_eq!(guarded.commit().await, Err(RuntimeError::Conflict));
    assert_eq!(refusal(ended.set("/jobs", "late", None).await), Refusal::SessionExpired);

    let (session, mut careless) = (tree.session(LIMIT).await?, runtime.begin());
    tree.handle().update(Txn::close_session(Attachment(session.id(), 0))).await?;
    counter.add_in(&mut careless, 1)?;
    assert_eq!(refusal(session.require_in(&mut careless).await), Refusal::SessionExpired);
    assert!(matches!(careless.commit().await, Err(RuntimeError::Aborted(_))));

    assert_eq!(watch.next().await?.path, "/jobs");
    for action in [Action::Created, Action::DataSet, Action::Deleted] {
        let change = bounded("a change", watch.next()).await?;
        assert_eq!((change.action, &change.path), (action, &job.path));
    }
    Ok(())
}

#[tokio::test]
async fn a_move_that_cannot_be_whole_changes_nothing() -> Result<(), Error> {
    let site = Site::start().await;
    let runtime = site.runtime().await;
    let (left, right): (Namespace, Namespace) =
        (runtime.open("left").await?, runtime.open("right").await?);
    let session = left.session(LIMIT).await?;
    session.create("/mine", "", Mode::new(Lifetime::Ephemeral)).await?;
    for path in ["/dir", "/dir/file"] {
        left.create(path, path, Mode::default()).await?;
    }
    for (from, target, to, why) in [
        ("/none", &right, "/x", Refusal::NoNode),
        ("/dir", &right, "/x", Refusal::NotEmpty),
        ("/mine", &right, "/x", Refusal::BadArguments),
        ("/dir/file", &right, "/none/x", Refusal::NoNode),
        ("/dir/file", &right, "/zookeeper", Refusal::NodeExists),
        ("/dir/file", &left, "/dir/file/x", Refusal::BadArguments),
    ] {
        assert_eq!(refusal(left.move_to(from, target, to).await), why, "{from} to {to}");
    }

    // Each of these writes comes between a move's reads and its commit.
    let rivals =
        [(&left, "/dir/file/", Mode::default().sequential()), (&right, "/x", Mode::default())];
    for (namespace, path, mode) in rivals {
        let mut transaction = runtime.begin();
        left.move_in(&mut transaction, "/dir/file", &right, "/x").await?;
        let rival = namespace.create(path, "", mode).await?;
        assert_eq!(transaction.commit().await, Err(RuntimeError::Conflict));
        namespace.delete(&rival.path, None).await?;
    }

    let before = left.set("/dir/file", "kept", None).await?;
    let mut transaction = runtime.begin();
    left.move_in(&mut transaction, "/dir/file", &right, "/file").await?;
    left.move_in(&mut transaction, "/dir", &right, "/dir").await?;
    right.move_in(&mut transaction, "/file", &right, "/dir/file").await?;
    transaction.commit().await?;
    let (data, after) = right.get("/dir/file").await?;
    assert_eq!((&data[..], after.version, after.mtime), (&b"kept"[..], 1, before.mtime));
    assert_eq!(left.children("/").await?, ["mine", "zookeeper"]);
    assert_eq!(
        right.create("/dir/file/", "", Mode::default().sequential()).await?.path,
        "/dir/file/0000000001"
    );
    Ok(())
}
