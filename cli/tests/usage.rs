//! What the command does when there is no cluster to talk to.

use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::process::{Command, Stdio};

use tempfile::tempdir;

fn milonga(arguments: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_milonga"));
    command.args(arguments.split_whitespace()).env_remove("MILONGA_CLUSTER").stdin(Stdio::null());
    command
}

#[track_caller]
fn assert_fails(command: &mut Command, status: i32, text: &str) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(stderr.contains(text), "{command:?}: {stderr}");
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(status), &[][..]), "{stderr}");
}

/// Accepts connections and never answers, like a paused server.
fn silent_server() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

#[test]
fn wrong_usage_is_status_2_and_names_the_mistake() {
    let (_server, address) = silent_server();
    for (arguments, text) in [
        ("log read seven", "'seven'"),
        ("log append --lines --in-flight 0", "--in-flight"),
        ("log append --after none", "--stream"),
        ("log append --stream s --after last", "the offset of the stream's last entry, or none"),
        ("log append --stream s --after 1 --lines", "--lines"),
        ("log settle 7", "not the id of an append"),
        ("log cat --since yesterday", "as in 2026-03-01T09:30:00Z"),
        ("log cat --since 1h --from 0", "--from"),
        ("log cat --stream=", "--stream"),
        ("log cat --consumer c", "--stream"),
        ("log cat --stream s --consumer c --from 0", "--from"),
        ("log retain --for 7", "as in 12h or 7days"),
        ("log retain --size 0", "use --forever for no limit"),
        ("log retain --size 1GiB --forever", "--forever"),
        ("log consumer reset --stream s c --from 0 --tail", "--tail"),
        ("log check --timeout 5", "as in 5s"),
        ("log check --cluster missing.toml", "no cluster file \"missing.toml\""),
        ("status --cluster 127.0.0.1", "HOST:PORT"),
        ("status --cluster=", "is empty"),
    ] {
        assert_fails(milonga(arguments).env("MILONGA_CLUSTER", &address), 2, text);
    }
}

#[test]
fn no_command_makes_a_file_or_a_folder_named_dash() {
    let folder = tempdir().unwrap();
    for arguments in [
        "format - --size 64MiB",
        "certs init --cluster cluster.toml --out -",
        "bench compare one other --out -",
        "dev --dir -",
    ] {
        assert_fails(milonga(arguments).current_dir(&folder), 2, "write ./-");
    }
}

#[test]
fn a_mistake_in_the_cluster_file_is_told_with_its_line() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("c.toml"), "name = \"x\"\ncopys = 2\n").unwrap();
    let mut command = milonga("log --cluster c.toml check");
    assert_fails(command.current_dir(&folder), 2, "c.toml, line 2: unknown field `copys`");
}

#[test]
fn a_silent_cluster_is_status_3() {
    let (_server, address) = silent_server();
    for arguments in ["status --json", "log append --timeout 100ms", "log cat --follow"] {
        assert_fails(milonga(arguments).env("MILONGA_CLUSTER", &address), 3, "cannot reach");
    }
}

#[test]
fn another_kind_of_server_is_named_as_such() {
    let (server, address) = silent_server();
    let server = std::thread::spawn(move || {
        let (mut socket, _) = server.accept().unwrap();
        socket.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").unwrap();
        socket
    });
    assert_fails(milonga("log check --cluster").arg(address), 3, "does not speak Milonga's");
    server.join().unwrap();
}

#[test]
fn a_closed_standard_error_does_not_change_the_status() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    assert_eq!(milonga("status --cluster=").stderr(writer).status().unwrap().code(), Some(2));
}
