//! Reading a cluster file again and again, so that a controller learns where servers have gone.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use milonga_protocol::transport::Latest;

use super::ClusterFile;

const REREAD: Duration = Duration::from_secs(1);

impl ClusterFile {
    /// This file, and then whatever `path` holds each time that its servers change. One that cannot
    /// be used, as in the middle of an edit, changes nothing.
    pub fn follow(&self, path: PathBuf) -> io::Result<Arc<Latest<Arc<Self>>>> {
        let latest = Arc::new(Latest::new(Arc::new(self.clone())));
        let followed = latest.clone();
        thread::Builder::new().name("cluster file".into()).spawn(move || {
            loop {
                thread::sleep(REREAD);
                let known = followed.get();
                if let Ok(file) = Self::load(&path)
                    && file.name == known.name
                    && (&file.nodes, &file.sequencers) != (&known.nodes, &known.sequencers)
                {
                    tracing::info!("the servers in {} have changed", path.display());
                    followed.update(|latest| *latest = Arc::new(file));
                }
            }
        })?;
        Ok(latest)
    }
}
