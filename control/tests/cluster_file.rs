//! Cluster files as operators write them, mistakes included.

use std::fs;
use std::path::Path;
use std::time::Duration;

use milonga_control::{ClusterFile, ClusterFileError, Layouts};
use tempfile::tempdir;

const FULL: &str = r#"name = "prod"
copies = 3
min_copies = 2
stripe = 1
suspicion_timeout = "250ms"
rebuild_delay = "5m"
scrub_interval = "0s"

[layouts]
etcd = ["http://127.0.0.1:2379/", "localhost:2380"]

[[sequencer]]
address = "127.0.0.1:7400"

[[node]]
address = "127.0.0.1:7401"
rack = "a"
drives = ["/dev/one", "two"]

[[node]]
address = "127.0.0.1:7402"
drives = ["three"]
spare = true
"#;

fn load(folder: &Path, text: &str) -> Result<ClusterFile, ClusterFileError> {
    let path = folder.join("cluster.toml");
    fs::write(&path, text).unwrap();
    ClusterFile::load(path)
}

#[test]
fn every_key_is_read_and_paths_are_taken_from_the_files_folder() {
    let folder = tempdir().unwrap();
    let file = load(folder.path(), FULL).unwrap();
    assert_eq!((&*file.name, file.copies, file.min_copies, file.stripe), ("prod", 3, 2, 1));
    assert_eq!(
        [file.suspicion_timeout, file.rebuild_delay, file.scrub_interval],
        [250, 300_000, 0].map(Duration::from_millis)
    );
    let endpoints = ["http://127.0.0.1:2379", "http://localhost:2380"];
    assert_eq!(file.layouts, Layouts::Etcd(endpoints.map(|url| url.parse().unwrap()).into()));
    assert_eq!(
        file.servers(),
        [7400, 7401, 7402].map(|p| format!("127.0.0.1:{p}").parse().unwrap())
    );
    assert_eq!(file.nodes[0].drives, ["/dev/one".into(), folder.path().join("two")]);
    let nodes: Vec<_> = file.nodes.iter().map(|node| (&*node.rack, node.spare)).collect();
    assert_eq!(nodes, [("a", false), ("", true)]);
}

#[test]
fn what_is_left_out_has_a_default() {
    let folder = tempdir().unwrap();
    let least = r#"name = "x"
        layouts.directory = "layouts"
        sequencer = [{ address = "a:1" }]
        node = [{ address = "a:2", drives = ["d"] }]"#;
    let file = load(folder.path(), least).unwrap();
    assert_eq!((file.copies, file.min_copies, file.stripe), (2, 2, 256));
    assert_eq!(
        [file.suspicion_timeout, file.rebuild_delay, file.scrub_interval],
        [1, 60, 7 * 24 * 3600].map(Duration::from_secs)
    );
    assert_eq!(file.layouts, Layouts::Directory(folder.path().join("layouts")));
    for copies in [1, 3] {
        let file = load(folder.path(), &format!("copies = {copies}\n{least}")).unwrap();
        assert_eq!(file.min_copies, copies);
    }
}

#[test]
fn a_file_saved_on_windows_reads_the_same() {
    let folder = tempdir().unwrap();
    let saved = format!("\u{feff}{}", FULL.replace('\n', "\r\n"));
    assert_eq!(load(folder.path(), &saved).unwrap(), load(folder.path(), FULL).unwrap());
    let error = load(folder.path(), &saved.replace("stripe", "strip")).unwrap_err();
    assert!(matches!(error, ClusterFileError::Invalid { line: 4, .. }), "{error}");
}

#[test]
fn what_is_written_reads_back() {
    let folder = tempdir().unwrap();
    let mut file = load(folder.path(), FULL).unwrap();
    for layouts in [file.layouts.clone(), Layouts::Directory("/with \"quotes\"".into())] {
        file.layouts = layouts;
        assert_eq!(load(folder.path(), &file.to_toml().unwrap()).unwrap(), file);
    }
}

#[test]
fn a_mistake_is_reported_with_its_line() {
    let folder = tempdir().unwrap();
    for (right, wrong, expected_line, expected) in [
        ("\"prod\"", "\"a/b\"", 1, "letters, digits"),
        ("name = \"prod\"", "", 1, "missing field `name`"),
        ("copies = 3", "copies = 0", 2, "from 1 to 16"),
        ("copies = 3", "copies = \"3\"", 2, "invalid type"),
        ("min_copies = 2", "min_copies = 4", 3, "which is 3"),
        ("stripe = 1", "stripe = 0", 4, "at least 1"),
        ("stripe", "stripes", 4, "unknown field `stripes`"),
        ("250ms", "0s", 5, "at least 10ms"),
        ("\"5m\"", "300", 6, "duration"),
        ("5m", "5000years", 6, "ten years"),
        ("[layouts]", "[layouts]\ndirectory = \"d\"", 9, "exactly one"),
        ("http://127", "https://127", 9, "needs a certificate"),
        ("localhost:2380", "localhost", 10, "not an etcd endpoint"),
        (":7400", ":0", 12, "other than 0"),
        (":7400", "", 13, "HOST:PORT"),
        ("rack = \"a\"", "rack = a", 17, "quoted"),
        (":7402", ":7400", 20, "127.0.0.1:7400 is listed twice"),
        ("three", "./two", 20, "on 127.0.0.1 is listed twice"),
        ("[\"three\"]", "[]", 20, "no drives"),
        ("spare", "spar", 23, "unknown field `spar`"),
    ] {
        match load(folder.path(), &FULL.replacen(right, wrong, 1)) {
            Err(ClusterFileError::Invalid { line, problem, .. })
                if line == expected_line && problem.contains(expected) => {}
            other => panic!("{wrong:?} gave {other:?}"),
        }
    }
}
