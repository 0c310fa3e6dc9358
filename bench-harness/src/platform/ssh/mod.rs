//! Real machines, reached through the system's `ssh`.
//!
//! All that is started or made on one is tied to the input of an `ssh` process, which ends with
//! this one. So cleaning up needs no connection of its own, and no destructor.

mod inventory;
mod login;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::process::Stdio;

use futures_util::future::BoxFuture;
use futures_util::{StreamExt, TryStreamExt, stream};
use milonga_local::{ClusterShape, Machine, Placement, ScratchDir, ServerHost};
use tokio::sync::Mutex;

use self::inventory::{DEFAULT_DIRECTORY, Inventory, ServerEntry};
use self::login::Login;
use crate::{Error, Result};

/// By default, sshd starts to refuse logins when ten are under way, as they can be at a jump host.
const LOGINS_AT_ONCE: usize = 8;
const INSTALL: &str = r#"cat >"$1" && chmod +x "$1" && "$1" --version"#;
const ALL_EXIST: &str =
    r#"for drive; do [ -e "$drive" ] || { echo "$drive does not exist" >&2; exit 1; }; done"#;
const ON_DISK: &str = r#"[ "$(stat -f -c %T "$1")" != tmpfs ] || { echo "$1 is in memory; give the inventory a directory on a disk" >&2; exit 1; }"#;

/// Copies `binary` to a temporary folder of a machine that `ssh DESTINATION` reaches. The folder
/// goes when the last clone of the machine does, or this process.
pub fn install_over_ssh<'a>(
    destination: &'a str,
    binary: &'a Path,
) -> BoxFuture<'a, Result<Machine>> {
    Box::pin(install(destination, None, DEFAULT_DIRECTORY.as_ref(), binary))
}

/// Also checks that the copy runs there.
async fn install(
    destination: &str,
    config: Option<&Path>,
    parent: &Path,
    binary: &Path,
) -> Result<Machine> {
    let machine = |binary, _installed| {
        let login =
            Login { destination: destination.into(), config: config.map(Into::into), _installed };
        Machine::new(destination.into(), binary, login)
    };
    let bare = machine(PathBuf::new(), None);
    let folder = ScratchDir::on(&bare, parent).await?;
    let copy = folder.path().join("milonga");
    bare.send("installing milonga", binary, INSTALL, &[&copy]).await?;
    Ok(machine(copy, Some(folder)))
}

/// The machines of an inventory.
#[derive(Debug)]
pub(super) struct SshMachines {
    pub(super) inventory: Inventory,
    /// Those that have the program, which is copied once for all clusters.
    installed: Mutex<BTreeMap<String, Machine>>,
}

impl SshMachines {
    pub(super) fn load(inventory: &Path) -> Result<Self> {
        Ok(Self { inventory: Inventory::load(inventory)?, installed: Mutex::default() })
    }

    /// Takes the machines that a cluster needs, and leaves the others alone.
    pub(super) async fn place(&self, shape: &ClusterShape, binary: &Path) -> Result<Placement> {
        let Inventory { sequencer, clients, port, .. } = &self.inventory;
        let mut servers = self.inventory.nodes();
        if servers.len() < shape.nodes() {
            return Err(Error::Settings(format!(
                "this run needs {} nodes, spares included, and the inventory has {}",
                shape.nodes(),
                servers.len()
            )));
        }
        servers.truncate(shape.nodes());
        servers.push(sequencer.get_ref());

        let mut installed = self.installed.lock().await;
        let destinations = servers.iter().map(|it| &it.ssh).chain(clients.iter().map(|it| &it.ssh));
        let new: BTreeSet<_> = destinations.filter(|it| !installed.contains_key(*it)).collect();
        let (config, parent) = (self.inventory.ssh_config.as_deref(), self.inventory.directory());
        let installs = new.into_iter().map(|it| install(it, config, parent, binary));
        let machines = some_at_once(installs.collect()).await?;
        installed.extend(machines.into_iter().map(|machine| (machine.name().into(), machine)));

        let hosts =
            servers.iter().map(|server| self.prepare(server, installed[&server.ssh].clone()));
        let mut nodes = some_at_once(hosts.collect()).await?;
        let sequencer = nodes.pop().expect("it was pushed last");
        let mut clients: Vec<_> = clients.iter().map(|it| installed[&it.ssh].clone()).collect();
        if clients.is_empty() {
            clients.push(Machine::this(binary));
        }
        Ok(Placement {
            first_port: Some(*port as u16),
            ..Placement::new(sequencer, nodes, clients)
        })
    }

    /// Makes a cluster's folder on a machine, and checks that its drives exist, since `format`
    /// would make a file of a mistyped one. With none, data is kept in the folder, which must then
    /// be on a disk.
    async fn prepare(&self, server: &ServerEntry, machine: Machine) -> Result<ServerHost> {
        let folder = ScratchDir::on(&machine, self.inventory.directory()).await?;
        let check = match &server.erase[..] {
            [] => machine.script(ON_DISK, &[folder.path().as_ref()]),
            drives => machine.script(ALL_EXIST, &Vec::from_iter(drives.iter().map(AsRef::as_ref))),
        };
        machine.run("checking the drives", check, Stdio::null()).await?;
        Ok(ServerHost {
            rack: Some(server.rack.clone()),
            erasable: server.erase.clone(),
            folder: Some(folder.into()),
            ..ServerHost::new(machine, server.host().into())
        })
    }
}

/// The results of the logins, in order.
async fn some_at_once<T>(logins: Vec<impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    stream::iter(logins).buffered(LOGINS_AT_ONCE).try_collect().await
}
