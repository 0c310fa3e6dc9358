//! The `milonga` command: arguments and printing. The work is done by the other crates.
//!
//! Results go to standard output, and everything else to standard error. Scripts rely on the
//! names, the output, the JSON fields and the exit statuses, so add to them and change none.

mod backup;
mod bench;
mod certs;
mod clients;
mod cluster;
mod dev;
mod doctor;
mod error;
mod format;
mod full;
mod help;
mod input;
mod inspect;
mod log;
mod objects;
mod options;
mod output;
mod parse;
mod plan;
mod runtime;
mod scrub;
mod server;
mod status;
mod target;
mod zk;

use std::process::ExitCode;

use clap::{FromArgMatches, Parser};
use milonga_protocol::wire::Introduction;
use milonga_server::process::stderr;

/// A durable shared log for bare-metal clusters.
#[derive(Parser)]
#[command(
    name = "milonga",
    bin_name = "milonga",
    version,
    max_term_width = 100,
    after_help = "Exit status: 0 done, 1 not found, 2 wrong usage, 3 not done, 4 outcome unknown."
)]
enum Command {
    /// Run a whole cluster on this machine
    Dev(dev::Args),
    /// Make the certificates of a cluster and of its users
    Certs(certs::Args),
    /// Check this machine, its drives and its reach to the cluster, and say what to repair
    ///
    /// Run it as the servers' user. It changes nothing. The exit status is 3 if a check fails, and 0
    /// if there are only warnings.
    Doctor(doctor::Args),
    /// Make a file or a block device an empty drive of a cluster
    Format(format::Args),
    /// Run a storage node
    ///
    /// It prints a line that starts with `ready` once it can serve, logs to standard error as
    /// RUST_LOG directs, and stops cleanly on SIGTERM or SIGINT.
    Node(server::node::Args),
    /// Run a sequencer, active or standby, with a controller beside it
    ///
    /// It prints a line that starts with `ready` once it can serve, logs to standard error as
    /// RUST_LOG directs, and stops cleanly on SIGTERM or SIGINT.
    Sequencer(server::sequencer::Args),
    /// Run a gateway for ZooKeeper's clients, or copy from a ZooKeeper
    ///
    /// It prints a line that starts with `ready` once it can serve, logs to standard error as
    /// RUST_LOG directs, and stops cleanly on SIGTERM or SIGINT.
    Zk(Box<zk::Args>),
    /// Make a cluster, or change it
    Cluster(cluster::Args),
    /// Show the epoch, the tail, and the state of every server and drive
    ///
    /// The exit status is 0 whenever there is a state to show, healthy or not.
    Status(status::Args),
    /// List the connected clients with their load, the busiest first
    ///
    /// The rates are those of about a second, for which it waits.
    Clients(clients::Args),
    /// Check every copy of every entry, and repair the damaged ones from their mirrors
    ///
    /// The exit status is 3 if any damage is left.
    Scrub(scrub::Args),
    /// Check and describe a stopped drive, without changing it
    ///
    /// The exit status is 3 if it is damaged.
    Inspect(inspect::Args),
    /// Copy a live cluster to a file or a pipe, as it was at one moment
    Backup(backup::BackupArgs),
    /// Load backups into a new cluster of any shape
    ///
    /// Files are checked before anything is written, and pipes as they are loaded. The cluster
    /// serves nothing until all is found whole. If it fails, run it again, with any backup.
    Restore(backup::RestoreArgs),
    /// Append to the log, read it and trim it
    Log(log::Args),
    /// Add to a counter, or read it
    Counter(objects::counter::Args),
    /// Read and change ordered maps
    Map(objects::map::Args),
    /// Keep journals that have one writer at a time
    Ledger(objects::ledger::Args),
    /// Run commands under locks
    Lock(objects::lock::Args),
    /// Push messages, and run a command for each, in order within a group
    Queue(objects::queue::Args),
    /// Read and write rows of timestamped columns
    Columns(objects::columns::Args),
    /// List and delete objects, and manage their history
    Object(objects::upkeep::Args),
    /// Measure a cluster
    Bench(Box<bench::Args>),
    /// Work out, on paper, the machines that a workload needs and what saturates first
    Plan(plan::Args),
    /// Print the script that completes these commands in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

/// Does what this process's arguments say.
pub fn main() -> ExitCode {
    let _last_lines = stderr::FlushOnDrop;
    let result = match milonga_job::run_if_helper() {
        Some(ended) => ended.map_err(error::Error::not_done),
        None => run(),
    };
    result.map_or_else(error::Error::report, |()| ExitCode::SUCCESS)
}

fn run() -> Result<(), error::Error> {
    let arguments = help::command().get_matches();
    let command = Command::from_arg_matches(&arguments).unwrap_or_else(|error| error.exit());
    let (mut name, mut last) = (String::from("milonga"), &arguments);
    while let Some((word, arguments)) = last.subcommand() {
        (name, last) = (format!("{name} {word}"), arguments);
    }
    Introduction::name_own(&name);
    dispatch(command).map_err(|error| full::explain_failure(error, last))
}

fn dispatch(command: Command) -> Result<(), error::Error> {
    match command {
        Command::Dev(args) => dev::run(args),
        Command::Certs(args) => certs::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Format(args) => format::run(args),
        Command::Node(args) => server::node::run(args).map_err(error::Error::of_server),
        Command::Sequencer(args) => server::sequencer::run(args).map_err(error::Error::of_server),
        Command::Zk(args) => zk::run(*args),
        Command::Cluster(args) => cluster::run(args),
        Command::Status(args) => status::run(args),
        Command::Clients(args) => clients::run(args),
        Command::Scrub(args) => scrub::run(args),
        Command::Inspect(args) => inspect::run(args),
        Command::Backup(args) => backup::backup(args),
        Command::Restore(args) => backup::restore(args),
        Command::Log(args) => log::run(args),
        Command::Counter(args) => objects::counter::run(args),
        Command::Map(args) => objects::map::run(args),
        Command::Ledger(args) => objects::ledger::run(args),
        Command::Lock(args) => objects::lock::run(args),
        Command::Queue(args) => objects::queue::run(args),
        Command::Columns(args) => objects::columns::run(args),
        Command::Object(args) => objects::upkeep::run(args),
        Command::Bench(args) => bench::run(*args),
        Command::Plan(args) => plan::run(args),
        Command::Completions { shell } => help::completions(shell),
    }
}
