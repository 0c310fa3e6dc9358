//! The command line, as a report records it. Nothing is ever recorded of the environment.

use std::env;

use crate::words::printable;

/// The flags whose values lead to credentials. Reports are passed around.
const WITHHELD: [&str; 1] = ["--tls"];
const IN_ITS_PLACE: &str = "WITHHELD";

/// This process's, quoted for a shell.
pub(crate) fn command_line() -> String {
    let arguments = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    quote(arguments)
}

fn quote(arguments: impl IntoIterator<Item = String>) -> String {
    let (mut line, mut is_withheld) = (String::from("milonga"), false);
    for word in arguments {
        let shown = match word.split_once('=') {
            _ if is_withheld => IN_ITS_PLACE.into(),
            Some((flag, _)) if WITHHELD.contains(&flag) => format!("{flag} {IN_ITS_PLACE}"),
            _ => shlex::try_quote(&printable(&word)).expect("it has no zero byte").into_owned(),
        };
        is_withheld = WITHHELD.contains(&&*word);
        line = format!("{line} {shown}");
    }
    line
}

#[cfg(test)]
mod tests {
    use clap::Args;

    use super::*;
    use crate::BenchArgs;

    #[test]
    fn a_shell_would_read_it_as_it_was_typed_but_for_credentials() {
        let typed = ["bench", "--tls", "/keys", "--slo", "p99<2ms", "--tls=/keys", "a b\x1b"];
        let read = shlex::split(&quote(typed.map(Into::into))).unwrap();
        assert_eq!(
            read.join("|"),
            r"milonga|bench|--tls|WITHHELD|--slo|p99<2ms|--tls|WITHHELD|a b\u{1b}"
        );
    }

    /// A flag that hides its variable's value from the help is a secret.
    #[test]
    fn every_secret_flag_is_withheld() {
        let bench = BenchArgs::augment_args(clap::Command::new("bench"));
        let flags = bench.get_subcommands().flat_map(clap::Command::get_arguments);
        let secret = flags.filter(|flag| flag.is_hide_env_values_set() || flag.get_id() == "tls");
        let mut names = Vec::from_iter(secret.map(|it| format!("--{}", it.get_long().unwrap())));
        names.sort();
        names.dedup();
        assert_eq!(names, WITHHELD);
    }
}
