//! A cluster's folder, with its cluster file and its drives.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use milonga_control::ClusterFile;
use milonga_local::{Doing, ScratchDir};
use milonga_node::{FormatOptions, format};
use milonga_server::reactor::{Drive, DriveError};

use crate::{Error, Options};

/// The files of a new cluster, which are removed when this is dropped or this process is killed.
pub(crate) struct ClusterFiles {
    pub(crate) path: PathBuf,
    pub(crate) file: ClusterFile,
    _folder: ScratchDir,
}

impl ClusterFiles {
    pub(crate) async fn create(options: &Options, first_port: u16) -> Result<Self, Error> {
        let folder = folder().await.map_err(Error::new)?;
        let path = folder.path().join("cluster.toml");
        let mut file = options.shape.cluster_file(first_port);
        file.suspicion_timeout = options.suspicion_timeout.unwrap_or(file.suspicion_timeout);
        let text = file.to_toml().map_err(Error::new)?;
        fs::write(&path, text).doing_to("write", &path).map_err(Error::new)?;
        // Loading checks the settings, and makes the paths absolute.
        let file = ClusterFile::load(&path).map_err(Error::new)?;

        let format_options = FormatOptions {
            cluster: file.id(),
            size: Some(options.shape.drive_size),
            shards: 1,
            force: false,
            allow_volatile: true,
        };
        for drive in file.nodes.iter().flat_map(|node| &node.drives) {
            let parent = drive.parent().unwrap_or(folder.path());
            fs::create_dir_all(parent).doing_to("create", parent).map_err(Error::new)?;
            format(drive, &format_options).map_err(Error::new)?;
        }
        Ok(Self { path, file, _folder: folder })
    }
}

/// In the temporary directory, unless that refuses O_DIRECT, as a tmpfs does before Linux 6.6.
async fn folder() -> milonga_local::Result<ScratchDir> {
    let folder = ScratchDir::under(&env::temp_dir()).await?;
    if takes_direct_io(folder.path())? { Ok(folder) } else { ScratchDir::on_disk().await }
}

fn takes_direct_io(folder: &Path) -> milonga_local::Result<bool> {
    let probe = folder.join("probe");
    fs::write(&probe, "").doing_to("write", &probe)?;
    let is_refused = matches!(Drive::open(&probe, Duration::ZERO), Err(DriveError::NoDirectIo));
    fs::remove_file(&probe).doing_to("remove", &probe).map(|()| !is_refused)
}
