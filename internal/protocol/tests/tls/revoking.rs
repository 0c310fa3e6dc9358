use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use milonga_protocol::tls::{Authority, Credentials, Role, Serial};
use rcgen::{
    BasicConstraints, CertificateParams, CertificateRevocationList,
    CertificateRevocationListParams, CertifiedIssuer, DnType, IsCa, Issuer, KeyIdMethod, KeyPair,
    KeyUsagePurpose, RevokedCertParams, SanType,
};
use tokio::io::{AsyncReadExt, duplex};

use crate::site::{Connection, DAY, Site, assert_problem, put, refusal};

#[tokio::test]
async fn either_end_leaves_a_revoked_certificate_even_while_it_waits() {
    let site = Site::new();
    let [server, lost_server] = ["s1", "s2"].map(|name| site.load(Role::Server, name));
    let [client, lost_client] = ["c1", "c2"].map(|name| site.load(Role::Client, name));
    let mut bystander = Connection::open(&client, &server).await.unwrap();
    let from_lost = Connection::open(&lost_client, &server).await.unwrap();
    let to_lost = Connection::open(&client, &lost_server).await.unwrap();
    let waiting = [from_lost.server, to_lost.client]
        .map(|mut socket| tokio::spawn(async move { socket.read_u8().await }));
    tokio::task::yield_now().await;

    site.revoke(lost_server.folder());
    let list = site.revoke(lost_client.folder());
    put(&server, "crl.pem", &list);
    put(&client, "crl.pem", &list);
    for read in waiting {
        let error = read.await.unwrap().unwrap_err();
        assert!(milonga_protocol::tls::explain(&error).unwrap().contains("revoked"));
    }
    assert!(refusal(&lost_client, &server).await.contains("refuses this certificate as revoked"));
    assert!(refusal(&client, &lost_server).await.contains("its certificate is revoked"));
    bystander.carry().await.unwrap();
}

#[tokio::test]
async fn a_handshake_that_began_before_a_revocation_does_not_outlast_it() {
    let site = Site::new();
    let (server, client) = (site.load(Role::Server, "server"), site.load(Role::Client, "client"));
    let ((near, far), address) = (duplex(1 << 16), "here:1".parse().unwrap());
    let (accepted, _) = tokio::join!(biased; server.accept(far), async {
        put(&server, "crl.pem", site.revoke(client.folder()));
        client.connect(&address, near).await
    });
    assert!(accepted.is_err_and(|error| error.to_string().contains("Revoked")));
}

#[tokio::test]
async fn no_file_takes_back_a_revocation_and_a_bad_certificate_holds_none_up() {
    let site = Site::new();
    let (server, lost) = (site.load(Role::Server, "server"), site.load(Role::Client, "lost"));
    let (older, key) = (site.path("lost/crl.pem"), site.path("server/key.pem"));
    let (list, good_key) = (site.revoke(lost.folder()), fs::read(&key).unwrap());
    fs::write(&key, "").unwrap();
    let as_windows_saves =
        format!("\u{feff}{}", str::from_utf8(&list).unwrap().replace('\n', "\r\n"));
    put(&server, "crl.pem", as_windows_saves);
    assert_eq!(server.revocations(), 1);
    fs::write(&key, good_key).unwrap();

    for (written, problem) in [
        (fs::read(older).unwrap(), "lacks 1 of the revocations"),
        (fs::read(Site::new().path("authority/crl.pem")).unwrap(), "no trusted authority signed"),
        (list[..100].to_vec(), "not PEM"),
    ] {
        put(&server, "crl.pem", written);
        assert_problem(&server, problem);
        assert!(refusal(&lost, &server).await.contains("revoked"));
    }
    assert!(Credentials::load(server.folder()).unwrap_err().to_string().contains("crl.pem"));
    assert_eq!(site.load(Role::Reader, "later").revocations(), 1);
}

fn authority_named(name: &str) -> CertificateParams {
    let mut authority = CertificateParams::default();
    authority.distinguished_name.push(DnType::CommonName, name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority
}

/// Writes a certificate and its key, as another tool would. `rest` follows the certificate.
fn certify(by: &Issuer<KeyPair>, role: Role, serial: u64, rest: &str, folder: &Path, prefix: &str) {
    let (mut subject, key) =
        (CertificateParams::new(["here".into()]).unwrap(), KeyPair::generate().unwrap());
    subject
        .subject_alt_names
        .push(SanType::URI(format!("urn:milonga:role:{role}").try_into().unwrap()));
    subject.serial_number = Some(serial.into());
    fs::create_dir_all(folder).unwrap();
    let [certificate, key_file] =
        ["cert.pem", "key.pem"].map(|it| folder.join(format!("{prefix}{it}")));
    fs::write(certificate, subject.signed_by(&key, by).unwrap().pem() + rest).unwrap();
    fs::write(&key_file, key.serialize_pem()).unwrap();
    fs::set_permissions(key_file, fs::Permissions::from_mode(0o600)).unwrap();
}

fn overdue_list(by: &Issuer<KeyPair>, serial: u64) -> CertificateRevocationList {
    let ago = |days| (SystemTime::now() - DAY * days).into();
    let list = CertificateRevocationListParams {
        this_update: ago(9),
        next_update: ago(2),
        crl_number: 1.into(),
        issuing_distribution_point: None,
        revoked_certs: vec![RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: ago(9),
            reason_code: None,
            invalidity_date: None,
        }],
        key_identifier_method: KeyIdMethod::Sha256,
    };
    list.signed_by(by).unwrap()
}

#[tokio::test]
async fn a_sites_own_lists_count_when_overdue_and_each_only_for_its_signer() {
    let (site, key) = (Site::new(), || KeyPair::generate().unwrap());
    let root = CertifiedIssuer::self_signed(authority_named("root"), key()).unwrap();
    let [east, west] = [70, 71].map(|serial: u64| {
        let mut branch = authority_named("branch");
        branch.serial_number = Some(serial.into());
        CertifiedIssuer::signed_by(branch, key(), &root).unwrap()
    });
    let load = |by: &CertifiedIssuer<KeyPair>, role, serial, name| {
        certify(by, role, serial, &by.pem(), &site.path(name), "");
        fs::write(site.path(name).join("ca.pem"), root.pem()).unwrap();
        Credentials::load(site.path(name)).unwrap()
    };
    let server = load(&east, Role::Server, 1, "server");
    // The high bit makes DER put a zero first.
    let of_east = load(&east, Role::Client, 0x80, "east");
    let of_west = load(&west, Role::Client, 0x80, "west");

    put(&server, "crl.pem", overdue_list(&east, 0x80).der());
    assert!(refusal(&of_east, &server).await.contains("revoked"));
    let mut open = Connection::open(&of_west, &server).await.unwrap();
    put(&server, "crl.pem", overdue_list(&root, 71).pem().unwrap());
    assert!(open.carry().await.is_err());
}

#[tokio::test]
async fn an_authority_with_no_record_and_no_usage_for_lists_can_revoke() {
    let site = Site::new();
    let (authority, server, admin) = (site.path("first"), site.path("server"), site.path("admin"));
    fs::create_dir(&authority).unwrap();
    for (prefix, serial) in [("", 10), ("etcd-", 20)] {
        let mut identity = authority_named(&format!("Milonga {prefix}ca"));
        identity.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let issuer = CertifiedIssuer::self_signed(identity, KeyPair::generate().unwrap()).unwrap();
        certify(&issuer, Role::Server, serial, "", &server, prefix);
        certify(&issuer, Role::Admin, serial + 1, "", &admin, prefix);
        fs::write(authority.join(format!("{prefix}ca-key.pem")), issuer.key().serialize_pem())
            .unwrap();
        for folder in [&authority, &server, &admin] {
            fs::write(folder.join(format!("{prefix}ca.pem")), issuer.pem()).unwrap();
        }
    }
    let [server, admin] = [server, admin].map(|it| Credentials::load(it).unwrap());
    let authority = Authority::open(&authority).unwrap();
    let serials = authority.identify(admin.folder()).unwrap().into_iter().map(|it| it.serial);
    let [cluster, etcd] = authority.revoke(serials).unwrap().map(|it| fs::read(it).unwrap());
    put(&server, "crl.pem", cluster);
    assert!(refusal(&admin, &server).await.contains("revoked"));
    put(&admin, "etcd-crl.der", etcd);
    assert_problem(&admin, "etcd-cert.pem: it is revoked");
}

#[test]
fn revocations_made_at_once_are_all_kept() {
    let (site, serial) = (Site::new(), |n: u8| n.to_string().parse::<Serial>().unwrap());
    std::thread::scope(|scope| {
        for n in 1..=8 {
            let folder = site.path("authority");
            scope.spawn(move || Authority::open(&folder).unwrap().revoke([serial(n)]).unwrap());
        }
    });
    assert!(site.authority.revocations().unwrap().into_keys().eq((1..=8).map(serial)));
}

#[test]
fn a_serial_is_read_as_tools_print_it() {
    for text in ["0a1b", "a1b", "00:0A:1B", "serial=0A1B\n"] {
        assert_eq!(text.parse::<Serial>().unwrap().to_string(), "0a1b");
    }
    for text in ["", "00", "certs/client", "é", &"1".repeat(41)] {
        assert!(text.parse::<Serial>().is_err(), "{text}");
    }
}
