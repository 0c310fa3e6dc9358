//! The four-letter words, which scripts and monitors send in place of a request for a session.
//!
//! Programs parse these answers by position and by pattern, so they keep ZooKeeper's very layout.

mod figures;
mod sessions;

use std::str::FromStr;

use milonga_objects::Error;

use crate::gateway::Gateway;

/// Clients choose features by the numbers before the dash.
const VERSION: &str = concat!("3.8.0-milonga-", env!("CARGO_PKG_VERSION"));
/// The line of `envi` that tells a gateway from a ZooKeeper.
pub(crate) const PID: &str = "milonga.pid=";
pub(crate) const RELEASE: &str = "milonga.version=";
pub(crate) const SERVING: &str = "milonga.serving=";
/// What a gateway that has lost the log says to most words. Monitors know it from ZooKeeper.
pub const NOT_SERVING: &str = "This ZooKeeper instance is not currently serving requests\n";

const ALL: [&str; 10] =
    ["conf", "cons", "dump", "envi", "isro", "mntr", "ruok", "srvr", "stat", "wchs"];
/// These reveal sessions or paths.
const REVEALING: [&str; 2] = ["cons", "dump"];
/// `status` and the metrics read the first two, and ZooKeeper never refuses the last.
const ALWAYS: [&str; 3] = ["envi", "mntr", "srvr"];

/// The words that a gateway answers. By default, those that reveal no path and no session.
#[derive(Clone, Debug)]
pub struct Whitelist(Vec<&'static str>);

impl Default for Whitelist {
    fn default() -> Self {
        Self(ALL.into_iter().filter(|word| !REVEALING.contains(word)).collect())
    }
}

/// Reads what ZooKeeper's `4lw.commands.whitelist` takes: words with commas between, or `*`.
impl FromStr for Whitelist {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        let mut words = Vec::from(ALWAYS);
        for word in list.split(',').map(str::trim).filter(|word| !word.is_empty()) {
            match ALL.into_iter().find(|known| known.eq_ignore_ascii_case(word)) {
                Some(known) => words.push(known),
                None if word == "*" => words.extend(ALL),
                None => {
                    return Err(format!("a gateway has no word {word:?}, only {}", ALL.join(", ")));
                }
            }
        }
        Ok(Self(words))
    }
}

pub(crate) fn answer(gateway: &Gateway, word: &str) -> Result<String, Error> {
    let is_serving = !gateway.log_health().is_lost();
    let listed = gateway.settings.whitelist.0.contains(&word).then_some(word);
    Ok(match listed {
        // As in ZooKeeper, this says only that the process runs, so nobody restarts it in vain.
        Some("ruok") => "imok".into(),
        Some("isro") => if is_serving { "rw" } else { "null" }.into(),
        Some("envi") => environment(gateway, is_serving),
        Some(_) if !is_serving => NOT_SERVING.into(),
        Some("conf") => configuration(gateway),
        Some("cons") => sessions::connections(gateway),
        Some("dump") => sessions::dump(gateway)?,
        Some("mntr") => figures::metrics(gateway)?,
        Some("srvr") => figures::summary(gateway, "")?,
        Some("stat") => figures::summary(gateway, &sessions::clients(gateway))?,
        Some("wchs") => figures::watches(gateway),
        _ => format!("{word} is not executed because it is not in the whitelist.\n"),
    })
}

fn environment(gateway: &Gateway, is_serving: bool) -> String {
    format!(
        "Environment:\nzookeeper.version={VERSION}\nmilonga.namespace={}\n{RELEASE}{}\n{PID}{}\n\
         {SERVING}{is_serving}\n",
        gateway.namespace.handle().name(),
        env!("CARGO_PKG_VERSION"),
        std::process::id()
    )
}

fn configuration(Gateway { settings, port, .. }: &Gateway) -> String {
    let port = i32::from(*port);
    let (plain, secure) = if settings.security.has_tls() { (-1, port) } else { (port, -1) };
    let [shortest, longest] =
        [settings.min_session_timeout, settings.max_session_timeout].map(|it| it.as_millis());
    format!(
        "clientPort={plain}\nsecureClientPort={secure}\ntickTime={}\nmaxClientCnxns={}\n\
         minSessionTimeout={shortest}\nmaxSessionTimeout={longest}\nserverId={}\njute.maxbuffer={}\n",
        // ZooKeeper's shortest timeout is two ticks by default.
        shortest / 2,
        settings.connections_per_host,
        settings.ensemble.as_ref().map_or(0, |ensemble| ensemble.server_id()),
        settings.max_request,
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_as_sites_write_it() {
        let words =
            |list: &str| list.parse().map(|Whitelist(words)| words[ALWAYS.len()..].to_vec());
        assert_eq!(words(" stat, RUOK ,cons,\r\n"), Ok(vec!["stat", "ruok", "cons"]));
        assert_eq!(words("*"), Ok(ALL.into()));
        assert_eq!(words(""), Ok(Vec::new()));
        assert!(words("ruok,dirs").unwrap_err().contains("no word \"dirs\""));
    }
}
