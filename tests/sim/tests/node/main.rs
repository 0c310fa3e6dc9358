//! One real node on simulated drives.

mod audits;
mod batches;
mod compaction;
mod damage;
mod drive_faults;
mod endurance;
mod fixture;
mod fuzz;
mod identity;
mod model;
mod packing;
mod power_cuts;
mod promises;
mod reads;
mod reconciling;
mod scans;
mod sealing;
mod space;
mod stored;
mod streams;
mod trial;
mod workload;
