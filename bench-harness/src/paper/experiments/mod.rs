//! Every experiment, each in a file of its own.

mod bookkeeper;
mod common_map;
mod cross_partition;
mod dead_client;
mod failures;
mod holes;
mod one_map;
mod one_view;
mod partitions;
mod readers;
mod rebuild;
mod sequencer;
mod shared;
mod skew;
mod two_views;
mod zookeeper;

use futures_util::future::LocalBoxFuture;
use serde::{Deserialize, Deserializer, de};

use super::Experiment;
use super::runner::Runner;
use crate::distributed::JobKind;
use crate::workload::objects::{reopen, znodes};
use crate::{Error, Result};

/// An experiment, and the way to measure it.
pub(super) struct Procedure {
    pub(super) experiment: &'static Experiment,
    pub(super) run: fn(&mut Runner) -> LocalBoxFuture<'_, Result<()>>,
}

macro_rules! procedures {
    ($($file:ident),* $(,)?) => {
        &[$(Procedure { experiment: &$file::EXPERIMENT, run: |runner| Box::pin($file::run(runner)) }),*]
    };
}

/// In the order of the report.
pub(super) const ALL: &[Procedure] = procedures![
    sequencer,
    one_view,
    two_views,
    readers,
    one_map,
    partitions,
    cross_partition,
    common_map,
    zookeeper,
    bookkeeper,
    failures,
    holes,
    rebuild,
    skew,
    dead_client
];

/// What they have generators run, besides the jobs of the workloads that have subcommands.
pub(super) const JOBS: &[JobKind] =
    &[JobKind::of::<reopen::Reopenings>(), JobKind::of::<znodes::Edits>()];

/// Those that `names` stand for, or all if there is none.
pub(super) fn select(names: &[String]) -> Result<Vec<&'static Procedure>> {
    if let Some(unknown) =
        names.iter().find(|name| !ALL.iter().any(|it| it.experiment.answers_to(name)))
    {
        let ids = Vec::from_iter(ALL.iter().map(|it| it.experiment.id)).join(", ");
        return Err(Error::Settings(format!("there is no figure {unknown:?}; choose from {ids}")));
    }
    let is_wanted = |it: &&Procedure| {
        names.is_empty() || names.iter().any(|name| it.experiment.answers_to(name))
    };
    Ok(ALL.iter().filter(is_wanted).collect())
}

/// For `#[serde(deserialize_with)]`.
pub(super) fn by_id<'de, D: Deserializer<'de>>(from: D) -> Result<&'static Experiment, D::Error> {
    #[derive(Deserialize)]
    struct Named {
        id: String,
    }
    let Named { id } = Named::deserialize(from)?;
    let found = ALL.iter().map(|it| it.experiment).find(|experiment| experiment.id == id);
    found.ok_or_else(|| de::Error::custom(format!("there is no figure {id:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_named_alone_or_by_their_number() {
        let ids = |names: &str| {
            let selected = select(&Vec::from_iter(names.split_whitespace().map(Into::into)));
            selected.map(|all| Vec::from_iter(all.iter().map(|it| it.experiment.id)).join(" "))
        };
        assert_eq!(ids("10Left Fig2 8 8-right").unwrap(), "2 8-left 8-middle 8-right 10-left");
        assert_eq!(ids("").unwrap().split(' ').count(), ALL.len());
        assert!(ids("1").is_err() && ids("fig").is_err());
    }
}
