//! Objects on whole clusters: made-up runs from seeds, and a script for each hard case.

mod checkpoints;
mod constraint_seeds;
mod contention;
mod deleting;
mod full_log;
mod kept_views;
mod lease_seeds;
mod leases;
mod ledgers;
mod locks;
mod namespaces;
mod queues;
mod remote;
mod retention;
mod room;
mod seeds;
mod space_seeds;
mod streams;
mod support;
mod transactions;
