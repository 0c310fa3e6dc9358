//! The examples at the end of each command's help, and the scripts that complete commands.

use std::any::TypeId;
use std::fmt::Write;
use std::path::PathBuf;

use clap::CommandFactory;
use clap::builder::{PathBufValueParser, TypedValueParser};
use clap_complete::Shell;

use crate::error::Error;
use crate::output::Results;
use crate::parse;

/// Each is shown in the help of every command that it starts with.
const EXAMPLES: &[&str] = &[
    "dev --zk-port 2181",
    "dev --dir /var/tmp/trial --chains 2 --secure",
    "certs init --cluster cluster.toml --out certs",
    "certs issue --authority certs/authority --role server --host 10.0.0.4 --out host-4",
    "certs issue --authority certs/authority --role reader --valid-for 90days --out prometheus",
    "doctor --drive /dev/nvme0n1",
    "doctor --cluster cluster.toml",
    "format /dev/nvme0n1 --shards 4 --cluster cluster.toml",
    "node --cluster cluster.toml",
    "sequencer --cluster cluster.toml --log-format json",
    "zk --cluster cluster.toml --listen 10.0.0.1:2281",
    "zk import zk-1:2181,zk-2:2181/kafka",
    "cluster init --cluster cluster.toml",
    "cluster add 10.0.0.4:7402",
    "cluster drain 10.0.0.2:7402",
    "cluster remove 10.0.0.2:7402",
    "cluster replace 10.0.0.2:7402 --drive /dev/nvme1n1",
    "cluster upgrade",
    "status --watch",
    "status --wait 5min",
    "clients",
    "clients --all --json",
    "scrub --json",
    "inspect /dev/nvme0n1",
    "backup sunday.backup",
    "backup monday.backup --since sunday.backup",
    "backup - --since sunday.backup",
    "restore sunday.backup monday.backup --cluster new.toml",
    "restore --check sunday.backup",
    "restore --check -",
    "log append --lines --stream orders",
    "log append --stream orders --after 41",
    "log cat --stream orders --follow",
    "log cat --since 10min --json",
    "log cat --since '2026-03-01 09:30+01:00'",
    "log trim --stream orders 1000",
    "log cat --stream orders --consumer billing",
    "log streams --json",
    "log retain --stream orders --for 7days --size 100GiB",
    "log retain --stream orders --forever",
    "log consumer reset --stream orders billing --since 1h",
    "log consumer delete --stream orders billing",
    "counter add visits 1",
    "map put stock coffee 10",
    "map list stock",
    "map move stock sold coffee",
    "ledger list",
    "lock run nightly --ttl 30s -- ./report.sh",
    "queue push jobs --group alice 'resize 1.png'",
    "queue work jobs --workers 4 -- ./handle.sh",
    "columns put users alice city=Rosario",
    "columns get users alice",
    "object list",
    "bench append --size 4KiB --duration 10s",
    "bench append --slo 'p99<2ms'",
    "bench paper --quick --profile tango-2013 --testbed netns --out report",
    "plan --profile nvme-25gbe",
    "completions bash",
];

/// The whole command line.
pub(crate) fn command() -> clap::Command {
    crate::Command::command()
        .mut_subcommands(|command| with_examples(command, ""))
        .mut_subcommands(refusing_dash)
}

/// Many programs take `-` for standard input or output. A command that does not must not make a
/// file or a folder of that name instead.
fn refusing_dash(command: clap::Command) -> clap::Command {
    let takes_pipes = ["backup", "restore"].contains(&command.get_name());
    command.mut_subcommands(refusing_dash).mut_args(|arg| {
        let is_path = arg.get_value_parser().type_id() == TypeId::of::<PathBuf>();
        let is_backup = takes_pipes && (arg.is_positional() || arg.get_id() == "since");
        match is_path && !is_backup {
            true => arg.value_parser(PathBufValueParser::new().try_map(parse::path)),
            false => arg,
        }
    })
}

fn with_examples(command: clap::Command, parents: &str) -> clap::Command {
    let path = format!("{parents}{} ", command.get_name());
    let mut text = String::new();
    for example in EXAMPLES.iter().filter(|example| format!("{example} ").starts_with(&path)) {
        let _ = write!(text, "\n  milonga {example}");
    }
    if text.is_empty() {
        return command;
    }
    let before = command.get_after_help().map(|text| format!("{text}\n\n")).unwrap_or_default();
    command
        .after_help(format!("{before}Examples:{text}"))
        .mut_subcommands(|it| with_examples(it, &path))
}

pub(crate) fn completions(shell: Shell) -> Result<(), Error> {
    let (mut script, mut out) = (Vec::new(), Results::new());
    clap_complete::generate(shell, &mut command(), "milonga", &mut script);
    out.bytes(&script).and_then(|()| out.flush())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_has_an_example_and_every_example_is_understood() {
        for command in command().get_subcommands() {
            let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
            assert!(help.contains("Examples:"), "{}", command.get_name());
        }
        for example in EXAMPLES {
            let words = shlex::split(&format!("milonga {example}")).unwrap();
            command().try_get_matches_from(words).unwrap_or_else(|why| panic!("{example}: {why}"));
        }
    }
}
