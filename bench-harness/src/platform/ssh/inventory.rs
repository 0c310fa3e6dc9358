//! The user's list of real machines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use milonga_local::DEFAULT_PORT;
use milonga_protocol::wire::Address;
use serde::Deserialize;
use toml::Spanned;

use crate::document::Document;
use crate::profile::units::count;
use crate::{Error, Result};

/// Unlike /tmp, it is nearly always on a disk.
pub(super) const DEFAULT_DIRECTORY: &str = "/var/tmp";
/// The highest first port that leaves one for each server of the largest cluster.
const MAX_PORT: usize = 65_000;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Inventory {
    /// For `ssh -F`.
    pub(super) ssh_config: Option<PathBuf>,
    /// Where each machine keeps the program, and drives that are files.
    directory: Option<Spanned<PathBuf>>,
    #[serde(default = "default_port", deserialize_with = "count::<MAX_PORT, _>")]
    pub(super) port: usize,
    #[serde(default = "one", deserialize_with = "count::<64, _>")]
    pub(crate) threads: usize,
    pub(super) sequencer: Spanned<ServerEntry>,
    #[serde(rename = "node")]
    nodes: Vec<Spanned<ServerEntry>>,
    #[serde(rename = "client", default)]
    pub(crate) clients: Vec<ClientEntry>,
}

fn default_port() -> usize {
    DEFAULT_PORT.into()
}

fn one() -> usize {
    1
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct ServerEntry {
    pub(super) ssh: String,
    address: Option<String>,
    #[serde(default)]
    pub(super) rack: String,
    /// The only drives that are ever formatted, besides files that the run itself makes.
    #[serde(default)]
    pub(super) erase: Vec<PathBuf>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct ClientEntry {
    pub(super) ssh: String,
}

impl ServerEntry {
    /// The name or the address that the others call it at.
    pub(super) fn host(&self) -> &str {
        let after_user = self.ssh.rsplit_once('@').map_or(&*self.ssh, |(_, host)| host);
        self.address.as_deref().unwrap_or(after_user)
    }
}

impl Inventory {
    pub(super) fn load(path: &Path) -> Result<Self> {
        let document = Document::read(path).map_err(|cause| {
            Error::Settings(format!("cannot read the inventory {}: {cause}", path.display()))
        })?;
        let mut inventory = Self::parse(&document)?;
        inventory.ssh_config = inventory.ssh_config.map(|it| path.with_file_name("").join(it));
        Ok(inventory)
    }

    fn parse(document: &Document) -> Result<Self> {
        let inventory: Self = document.parse()?;
        let Self { directory, sequencer, nodes, .. } = &inventory;
        if let Some(relative) = directory.as_ref().filter(|it| it.get_ref().is_relative()) {
            return Err(document.mistake(relative.span().start, "write an absolute path"));
        }
        if !sequencer.get_ref().erase.is_empty() {
            return Err(document.mistake(sequencer.span().start, "a sequencer has no drives"));
        }
        let mut erased = BTreeSet::new();
        for table in nodes.iter().chain([sequencer]) {
            let (server, mistake) =
                (table.get_ref(), |it| document.mistake(table.span().start, it));
            let host = server.host();
            if format!("{host}:1").parse::<Address>().is_err()
                || (host.contains(':') && !host.starts_with('['))
            {
                return Err(mistake(format!(
                    "{host:?} is not a host; give `address` a name or an IP address, with no port"
                )));
            }
            for drive in &server.erase {
                if drive.is_relative() {
                    return Err(mistake(format!("{drive:?} is not an absolute path")));
                } else if !erased.insert((host, drive)) {
                    return Err(mistake(format!("{drive:?} on {host} is listed twice")));
                }
            }
        }
        Ok(inventory)
    }

    pub(super) fn directory(&self) -> &Path {
        self.directory.as_ref().map_or(DEFAULT_DIRECTORY.as_ref(), |path| path.get_ref())
    }

    /// The most drives that a node has.
    pub(crate) fn drives(&self) -> usize {
        self.nodes.iter().map(|node| node.get_ref().erase.len()).fold(1, usize::max)
    }

    /// The first of each rack, then the second of each, so that a small cluster spans racks too.
    pub(super) fn nodes(&self) -> Vec<&ServerEntry> {
        let mut seen = BTreeMap::<&str, usize>::new();
        let mut nodes = Vec::new();
        for node in self.nodes.iter().map(Spanned::get_ref) {
            nodes.push((*seen.entry(&node.rack).and_modify(|it| *it += 1).or_default(), node));
        }
        nodes.sort_by_key(|(turn, _)| *turn);
        nodes.into_iter().map(|(_, node)| node).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: &str = r#"directory = "/scratch"
[sequencer]
ssh = "me@seq"
[[node]]
ssh = "a1"
rack = "a"
erase = ["/dev/one", "/dev/two"]
[[node]]
ssh = "a2"
rack = "a"
[[node]]
ssh = "b1"
address = "10.0.0.9"
rack = "b"
"#;

    fn parse(text: String) -> Result<Inventory> {
        Inventory::parse(&Document { origin: "lab.toml".into(), text })
    }

    #[test]
    fn nodes_are_taken_from_each_rack_in_turn() {
        let inventory = parse(SOUND.into()).unwrap();
        let hosts: Vec<_> = inventory.nodes().into_iter().map(ServerEntry::host).collect();
        assert_eq!(hosts, ["a1", "10.0.0.9", "a2"]);
        assert_eq!((inventory.sequencer.get_ref().host(), inventory.drives()), ("seq", 2));
    }

    #[test]
    fn a_mistake_is_told_with_its_line() {
        for (sound, wrong, told) in [
            ("erase", "drives", "line 7: unknown field `drives`"),
            ("/dev/two", "/dev/one", "line 4: \"/dev/one\" on a1 is listed twice"),
            ("/dev/two", "two", "line 4: \"two\" is not an absolute path"),
            ("10.0.0.9", "10.0.0.9:7400", "line 11: \"10.0.0.9:7400\" is not a host"),
            ("/scratch", "~/scratch", "line 1: write an absolute path"),
        ] {
            let error = parse(SOUND.replace(sound, wrong)).unwrap_err().to_string();
            assert!(error.starts_with(&format!("lab.toml, {told}")), "{error}");
        }
    }
}
