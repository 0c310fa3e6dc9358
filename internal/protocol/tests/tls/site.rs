//! An authority, its folders, and connections between them.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io};

use milonga_protocol::tls::{Authority, Credentials, Role};
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, duplex};

pub(crate) const DAY: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Site {
    folder: TempDir,
    pub(crate) authority: Authority,
}

impl Site {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { authority: Authority::create(&folder.path().join("authority")).unwrap(), folder }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A folder for the host `here`, which lasts a day.
    pub(crate) fn issue(&self, role: Role, name: &str) -> PathBuf {
        self.authority.issue(role, &["here"], DAY, &self.path(name)).unwrap();
        self.path(name)
    }

    pub(crate) fn load(&self, role: Role, name: &str) -> Credentials {
        Credentials::load(self.issue(role, name)).unwrap()
    }

    /// Gives the cluster's list.
    pub(crate) fn revoke(&self, folder: &Path) -> Vec<u8> {
        let serials = self.authority.identify(folder).unwrap().into_iter().map(|it| it.serial);
        fs::read(&self.authority.revoke(serials).unwrap()[0]).unwrap()
    }
}

/// Writes one file of a folder that is in use.
pub(crate) fn put(credentials: &Credentials, name: &str, bytes: impl AsRef<[u8]>) {
    fs::write(credentials.folder().join(name), bytes).unwrap();
    credentials.reload();
}

/// Copies files into a folder that is in use.
pub(crate) fn copy(from: &Path, names: &[&str], credentials: &Credentials) {
    for name in names {
        fs::copy(from.join(name), credentials.folder().join(name)).unwrap();
    }
    credentials.reload();
}

#[track_caller]
pub(crate) fn assert_problem(credentials: &Credentials, words: &str) {
    let problems = credentials.problems();
    assert!(problems.iter().any(|it| it.to_string().contains(words)), "{words}: {problems:?}");
}

pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

pub(crate) struct Connection {
    pub(crate) client: Box<dyn Socket>,
    pub(crate) server: Box<dyn Socket>,
}

impl Connection {
    /// An error is as the client would be told it.
    pub(crate) async fn open(client: &Credentials, server: &Credentials) -> Result<Self, String> {
        let ((near, far), address) = (duplex(1 << 16), "here:1".parse().unwrap());
        let explain = |error| milonga_protocol::tls::explain(&error).unwrap_or(error.to_string());
        let (client, server) = tokio::join!(client.connect(&address, near), server.accept(far));
        match (client.map_err(explain)?, server) {
            (client, Ok((server, _))) => {
                Ok(Self { client: Box::new(client), server: Box::new(server) })
            }
            (mut client, Err(_)) => Err(explain(client.read_u8().await.unwrap_err())),
        }
    }

    pub(crate) async fn carry(&mut self) -> io::Result<u8> {
        self.client.write_u8(1).await?;
        self.client.flush().await?;
        self.server.read_u8().await
    }
}

/// Why no connection opens.
pub(crate) async fn refusal(client: &Credentials, server: &Credentials) -> String {
    Connection::open(client, server).await.err().expect("it was admitted")
}
