use std::fs;
use std::sync::Arc;

use milonga_protocol::tls::{Credentials, Role};

use crate::site::{Connection, DAY, Site, assert_problem, copy, put, refusal};

const PAIR: [&str; 2] = ["cert.pem", "key.pem"];

#[tokio::test]
async fn a_folder_is_taken_up_only_once_its_copy_is_whole() {
    let site = Site::new();
    let (server, client) = (site.load(Role::Server, "server"), site.load(Role::Client, "client"));
    let (renewed, first) = (site.path("renewed"), server.expiry());
    site.authority.issue(Role::Server, &["here"], DAY * 3, &renewed).unwrap();
    let mut open = Connection::open(&client, &server).await.unwrap();

    let certificate = fs::read(renewed.join("cert.pem")).unwrap();
    for (written, problem) in [
        (&certificate[..0], "holds no certificate"),
        (&certificate[..200], "not PEM"),
        (&certificate, "not the key of the certificate"),
    ] {
        put(&server, "cert.pem", written);
        assert_problem(&server, problem);
        assert_eq!(server.expiry(), first);
        Connection::open(&client, &server).await.unwrap();
    }
    copy(&renewed, &["key.pem"], &server);
    assert_eq!(server.problems(), []);
    assert!(server.expiry() > first + DAY);
    open.carry().await.unwrap();

    fs::remove_dir_all(server.folder()).unwrap();
    server.reload();
    assert_problem(&server, "No such file");
    Connection::open(&client, &server).await.unwrap();
}

#[tokio::test]
async fn a_server_keeps_its_certificate_if_it_is_given_one_that_it_could_not_serve_with() {
    let (site, other) = (Site::new(), Site::new());
    let (server, client) = (site.load(Role::Server, "server"), site.load(Role::Client, "client"));
    site.authority.issue(Role::Server, &["there"], DAY, &site.path("there")).unwrap();
    let revoked = site.issue(Role::Server, "revoked");
    put(&server, "crl.pem", site.revoke(&revoked));
    for (folder, problem) in [
        (site.issue(Role::Admin, "admin"), "does not have the role server"),
        (site.path("there"), "another host's"),
        (other.issue(Role::Server, "server"), "certs issue"),
        (revoked, "it is revoked"),
    ] {
        copy(&folder, &PAIR, &server);
        assert_problem(&server, problem);
        Connection::open(&client, &server).await.unwrap();
    }
}

#[tokio::test]
async fn the_authority_is_changed_while_each_of_the_two_has_a_list() {
    let (old, new) = (Site::new(), Site::new());
    let server = old.load(Role::Server, "server");
    let [of_old, lost_of_old, of_new, lost_of_new] =
        [(&old, "kept"), (&old, "lost"), (&new, "kept"), (&new, "lost")]
            .map(|(site, name)| site.load(Role::Client, name));
    let both = [&old, &new].map(|it| fs::read(it.path("authority/ca.pem")).unwrap()).concat();
    for credentials in [&server, &of_new, &lost_of_new] {
        put(credentials, "ca.pem", &both);
    }
    let lists = [old.revoke(lost_of_old.folder()), new.revoke(lost_of_new.folder())];
    put(&server, "crl.pem", lists.concat());
    for lost in [&lost_of_old, &lost_of_new] {
        assert!(refusal(lost, &server).await.contains("revoked"));
    }
    let mut old_connection = Connection::open(&of_old, &server).await.unwrap();
    let mut new_connection = Connection::open(&of_new, &server).await.unwrap();

    copy(&new.issue(Role::Server, "server"), &["ca.pem", "cert.pem", "key.pem"], &server);
    assert!(old_connection.carry().await.is_err());
    new_connection.carry().await.unwrap();
    assert_problem(&server, "no trusted authority signed");
    Connection::open(&of_new, &Credentials::load(server.folder()).unwrap()).await.unwrap();
}

#[test]
fn etcds_files_are_taken_up_by_themselves() {
    let (site, other) = (Site::new(), Site::new());
    let admin = site.load(Role::Admin, "admin");
    let (settings, first) = (admin.for_etcd().unwrap(), admin.expiry());
    assert_eq!(admin.etcd_expiry(), Some(first));
    assert_eq!(site.load(Role::Client, "client").etcd_expiry(), None);

    let pair = ["etcd-cert.pem", "etcd-key.pem"];
    copy(&other.issue(Role::Admin, "admin"), &pair, &admin);
    assert_problem(&admin, "etcd-cert.pem");
    assert!(Arc::ptr_eq(&settings, &admin.for_etcd().unwrap()));

    // It would outlast its authority.
    site.authority.issue(Role::Admin, &[], DAY * 365 * 21, &site.path("renewed")).unwrap();
    copy(&site.path("renewed"), &pair, &admin);
    assert!(!Arc::ptr_eq(&settings, &admin.for_etcd().unwrap()));
    let gained = admin.etcd_expiry().unwrap().duration_since(first).unwrap();
    assert!((DAY * 365 * 19..DAY * 365 * 20).contains(&gained), "{gained:?}");
    assert_eq!(admin.expiry(), first);
}
