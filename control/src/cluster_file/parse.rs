//! Reads a cluster file's text, and finds its mistakes.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::time::Duration;

use humantime_serde::Serde as Human;
use milonga_protocol::wire::Address;
use milonga_protocol::wire::limits::MAX_COPIES;
use serde::Deserialize;
use toml::Spanned;

use super::{ClusterFile, Layouts, NodeSpec, SequencerSpec};
use crate::EtcdEndpoint;

/// Any less, and the scheduler's own delays would depose healthy servers.
const MIN_SUSPICION: Duration = Duration::from_millis(10);
/// Longer than anyone waits, and short enough to add to an instant.
const MAX_DURATION: Duration = Duration::from_secs(10 * 365 * 24 * 3600);

/// The cluster that `text` describes, with relative paths taken from `folder`.
pub(super) fn parse(text: &str, folder: &Path) -> Result<ClusterFile, Mistake> {
    toml::from_str::<Written>(text)?.resolve(folder)
}

/// What is wrong with a file, and at which byte.
pub(super) struct Mistake {
    pub(super) at: usize,
    pub(super) problem: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self { at: error.span().map_or(0, |span| span.start), problem: error.message().into() }
    }
}

fn require(holds: bool, span: Range<usize>, problem: impl Into<String>) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Mistake { at: span.start, problem: problem.into() }) }
}

/// The file as it was written, with the place of each value that can be wrong.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    name: Spanned<String>,
    copies: Option<Spanned<usize>>,
    min_copies: Option<Spanned<usize>>,
    stripe: Option<Spanned<u32>>,
    suspicion_timeout: Option<Spanned<Human<Duration>>>,
    rebuild_delay: Option<Spanned<Human<Duration>>>,
    scrub_interval: Option<Spanned<Human<Duration>>>,
    tls: Option<Spanned<PathBuf>>,
    layouts: Spanned<WrittenLayouts>,
    sequencer: Spanned<Vec<Spanned<SequencerSpec>>>,
    node: Spanned<Vec<Spanned<NodeSpec>>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [layouts] table with `directory` or `etcd`")]
struct WrittenLayouts {
    directory: Option<PathBuf>,
    etcd: Option<Vec<EtcdEndpoint>>,
}

impl Written {
    fn resolve(self, folder: &Path) -> Result<ClusterFile, Mistake> {
        // The name is part of the keys in etcd, where a slash would reach into another's.
        let name = self.name.get_ref();
        require(
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c)),
            self.name.span(),
            "a name is made of letters, digits, `-`, `_` and `.`",
        )?;
        let mut file = ClusterFile::new(name, self.layouts(folder)?);
        if let Some(tls) = &self.tls {
            require(!tls.get_ref().as_os_str().is_empty(), tls.span(), "`tls` is empty")?;
            file.tls = Some(folder.join(tls.get_ref()));
        }
        require(
            file.tls.is_some() || !file.etcd().iter().any(|endpoint| endpoint.is_secure),
            self.layouts.span(),
            "an https:// endpoint needs a certificate; name its folder with `tls`, above all tables",
        )?;
        self.numbers(&mut file)?;
        self.durations(&mut file)?;
        self.servers(&mut file, folder)?;
        Ok(file)
    }

    fn layouts(&self, folder: &Path) -> Result<Layouts, Mistake> {
        let span = self.layouts.span();
        let WrittenLayouts { directory, etcd } = self.layouts.get_ref();
        match (directory, etcd) {
            (Some(path), None) => {
                require(!path.as_os_str().is_empty(), span, "`directory` is empty")?;
                Ok(Layouts::Directory(folder.join(path)))
            }
            (None, Some(endpoints)) => {
                require(!endpoints.is_empty(), span, "`etcd` is empty")?;
                Ok(Layouts::Etcd(endpoints.clone()))
            }
            _ => Err(Mistake {
                at: span.start,
                problem: "[layouts] needs exactly one of `directory` and `etcd`".into(),
            }),
        }
    }

    fn numbers(&self, file: &mut ClusterFile) -> Result<(), Mistake> {
        if let Some(copies) = &self.copies {
            file.copies = *copies.get_ref();
            let rule = format!("`copies` must be from 1 to {MAX_COPIES}");
            require((1..=MAX_COPIES).contains(&file.copies), copies.span(), rule)?;
        }
        file.min_copies = file.copies;
        if let Some(least) = &self.min_copies {
            file.min_copies = *least.get_ref();
            let rule = format!("`min_copies` must be from 1 to `copies`, which is {}", file.copies);
            require((1..=file.copies).contains(&file.min_copies), least.span(), rule)?;
        }
        if let Some(stripe) = &self.stripe {
            file.stripe = *stripe.get_ref();
            require(file.stripe > 0, stripe.span(), "`stripe` must be at least 1")?;
        }
        Ok(())
    }

    fn durations(&self, file: &mut ClusterFile) -> Result<(), Mistake> {
        for (written, field, least) in [
            (&self.suspicion_timeout, &mut file.suspicion_timeout, MIN_SUSPICION),
            (&self.rebuild_delay, &mut file.rebuild_delay, Duration::ZERO),
            (&self.scrub_interval, &mut file.scrub_interval, Duration::ZERO),
        ] {
            let Some(written) = written else { continue };
            *field = **written.get_ref();
            require(*field >= least, written.span(), format!("this must be at least {least:?}"))?;
            require(*field <= MAX_DURATION, written.span(), "this must be under ten years")?;
        }
        Ok(())
    }

    fn servers(self, file: &mut ClusterFile, folder: &Path) -> Result<(), Mistake> {
        let (sequencers, nodes) = (self.sequencer.get_ref(), self.node.get_ref());
        require(!sequencers.is_empty(), self.sequencer.span(), "add a [[sequencer]] table")?;
        require(!nodes.is_empty(), self.node.span(), "add a [[node]] table")?;

        let mut addresses = BTreeSet::new();
        let mut claim = |address: &Address, span: Range<usize>| {
            let any_port = address.as_str().rsplit(':').next().map(str::parse) == Some(Ok(0_u16));
            require(!any_port, span.clone(), format!("{address} needs a port other than 0"))?;
            let is_anywhere =
                address.bare_host().parse().is_ok_and(|ip: IpAddr| ip.is_unspecified());
            require(
                !is_anywhere,
                span.clone(),
                format!("others cannot reach {address}; name the host"),
            )?;
            require(addresses.insert(address.clone()), span, format!("{address} is listed twice"))
        };
        for sequencer in sequencers {
            let SequencerSpec { address, metrics } = sequencer.get_ref();
            claim(address, sequencer.span())?;
            metrics.iter().try_for_each(|it| claim(it, sequencer.span()))?;
            file.sequencers.push(sequencer.get_ref().clone());
        }

        let mut drives = BTreeSet::new();
        for node in nodes {
            let (span, mut node) = (node.span(), node.get_ref().clone());
            claim(&node.address, span.clone())?;
            node.metrics.iter().try_for_each(|it| claim(it, span.clone()))?;
            require(!node.drives.is_empty(), span.clone(), "this node has no drives")?;
            for drive in &mut node.drives {
                require(!drive.as_os_str().is_empty(), span.clone(), "a drive's path is empty")?;
                *drive = folder.join(&*drive);
                let host = node.address.host();
                let twice = format!("the drive {} on {host} is listed twice", drive.display());
                require(drives.insert((host.to_owned(), drive.clone())), span.clone(), twice)?;
            }
            file.nodes.push(node);
        }
        Ok(())
    }
}
