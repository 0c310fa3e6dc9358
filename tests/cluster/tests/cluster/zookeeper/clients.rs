//! Real clients, whose scripts check their own results.
//!
//! Each is given two gateways. When it prints `kill`, the first is killed, and its session must
//! carry on through the second.

use std::path::Path;

use tokio::process::Command;

use super::{QUICK_JVM, Site, ZOOKEEPER_JAR};
use crate::support::Process;

async fn drive(client: &mut Command, script: &str) {
    let site = Site::start().await;
    let (first, second) = tokio::join!(site.gateway(""), site.gateway(""));
    let script =
        Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cluster/zookeeper/recipes").join(script);
    let mut client = Process::spawn(client.arg(script).args([&first.address, &second.address]));
    assert_eq!(client.line().await.as_deref(), Some("kill"));
    drop(first);
    assert_eq!(client.line().await.as_deref(), Some("passed"));
}

#[tokio::test]
async fn kazoo() {
    // Debian's packages are for this interpreter, whichever comes first on the path.
    drive(&mut Command::new("/usr/bin/python3"), "kazoo_recipes.py").await;
}

#[tokio::test]
async fn java_with_curator() {
    let jars = ["curator-client", "curator-framework", "curator-recipes", "guava", "slf4j-nop"];
    let jars = jars.map(|jar| format!(":/usr/share/java/{jar}.jar")).concat();
    let mut java = Command::new("java");
    drive(
        java.args(QUICK_JVM).arg("-cp").arg(format!("{ZOOKEEPER_JAR}{jars}")),
        "CuratorRecipes.java",
    )
    .await;
}
