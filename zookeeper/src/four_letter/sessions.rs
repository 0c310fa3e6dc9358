//! The answers that are lists: `cons`, `dump`, and the clients of `stat`.

use std::fmt::{self, Write};
use std::time::SystemTime;

use milonga_objects::Error;
use milonga_objects::lease::{Leased, Moment};
use milonga_objects::namespace::server::NamespaceView;

use crate::gateway::Gateway;
use crate::limits::MAX_REPORT;
use crate::processor::{CnxnStats, ServerCnxn};
use crate::protocol::op;

/// Text that refuses to grow past its limit.
struct Report(String);

impl Write for Report {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > MAX_REPORT {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}

fn report(write: impl FnOnce(&mut Report) -> fmt::Result) -> String {
    let mut report = Report(String::new());
    if write(&mut report).is_err() {
        report.0 += "\nThe rest is left out, for its size.\n";
    }
    report.0
}

fn each_cnxn(gateway: &Gateway, mut write: impl FnMut(&ServerCnxn) -> fmt::Result) -> fmt::Result {
    gateway
        .each_processor()
        .try_for_each(|processor| processor.cnxns.iter().try_for_each(|(_, cnxn)| write(cnxn)))
}

/// A connection's line, but for its end.
fn begin_line(out: &mut Report, cnxn: &ServerCnxn) -> fmt::Result {
    let (peer, queued, traffic) = (cnxn.peer, cnxn.queued(), &cnxn.stats.traffic);
    write!(out, " /{peer}[1](queued={queued},recved={},sent={}", traffic.requests, traffic.sent())
}

/// The part of `stat` that `srvr` lacks.
pub(super) fn clients(gateway: &Gateway) -> String {
    report(|out| {
        writeln!(out, "Clients:")?;
        each_cnxn(gateway, |cnxn| begin_line(out, cnxn).and_then(|()| writeln!(out, ")")))?;
        writeln!(out)
    })
}

/// `cons`.
pub(super) fn connections(gateway: &Gateway) -> String {
    let (now, since_1970) = (Moment::now(), SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default());
    let date = |moment| since_1970.saturating_sub(now - moment).as_millis();
    let line = |out: &mut Report, cnxn: &ServerCnxn| {
        let CnxnStats { traffic, established, last_op, last_xid, last_reply } = cnxn.stats;
        let (zxid, replied, wait) = last_reply;
        let least = traffic.least_wait.unwrap_or_default();
        let [timeout, wait, least, mean, longest] =
            [cnxn.timeout(), wait, least, traffic.mean_wait(), traffic.longest_wait]
                .map(|time| time.as_millis());
        begin_line(out, cnxn)?;
        writeln!(
            out,
            ",sid={:#x},lop={},est={},to={timeout},lcxid={last_xid:#x},lzxid={zxid:#x},lresp={},\
             llat={wait},minlat={least},avglat={mean},maxlat={longest})",
            cnxn.session().0,
            last_op.map_or("SESS", abbreviation),
            date(established),
            date(replied),
        )
    };
    report(|out| each_cnxn(gateway, |cnxn| line(out, cnxn)).and_then(|()| writeln!(out)))
}

/// `dump`, as a follower gives it.
pub(super) fn dump(gateway: &Gateway) -> Result<String, Error> {
    // Playback need not wait for the reader of a clone.
    let view = gateway.namespace.handle().read_stale(NamespaceView::clone)?;
    let (sessions, nodes) = (view.leases(), view.nodes());
    let all = || sessions.iter().map(|(session, _)| session);
    let owners = || all().filter(|session| nodes.owned_by(*session).next().is_some());
    let connections: usize = gateway.each_processor().map(|it| it.cnxns.len()).sum();
    Ok(report(|out| {
        writeln!(out, "SessionTracker dump:\nGlobal Sessions({}):", sessions.len())?;
        for (session, record) in sessions.iter() {
            writeln!(out, "{:#x}\t{}ms", session.0, record.timeout().as_millis())?;
        }
        writeln!(out, "ephemeral nodes dump:\nSessions with Ephemerals ({}):", owners().count())?;
        for session in owners() {
            writeln!(out, "{:#x}:", session.0)?;
            nodes.owned_by(session).try_for_each(|path| writeln!(out, "\t{path}"))?;
        }
        writeln!(out, "Connections dump:\nConnections Sets (1)/({connections}):")?;
        each_cnxn(gateway, |cnxn| {
            writeln!(out, "\tip: /{} sessionId: {:#x}", cnxn.peer, cnxn.session().0)
        })
    }))
}

fn abbreviation(code: i32) -> &'static str {
    match code {
        op::CREATE | op::CREATE2 | op::CREATE_CONTAINER | op::CREATE_TTL => "CREA",
        op::DELETE => "DELE",
        op::EXISTS => "EXIS",
        op::GET_DATA => "GETD",
        op::SET_DATA => "SETD",
        op::GET_ACL => "GETA",
        op::SET_ACL => "SETA",
        op::GET_CHILDREN | op::GET_CHILDREN2 => "GETC",
        op::GET_ALL_CHILDREN_NUMBER => "GETACN",
        op::GET_EPHEMERALS => "GETE",
        op::SYNC => "SYNC",
        op::PING => "PING",
        op::CHECK => "CHEC",
        op::MULTI => "MULT",
        op::MULTI_READ => "MLTR",
        op::SET_WATCHES => "SETW",
        op::SET_WATCHES2 => "STW2",
        op::ADD_WATCH => "ADDW",
        op::CHECK_WATCHES => "CHKW",
        op::REMOVE_WATCHES => "REMW",
        op::WHO_AM_I => "HOMI",
        op::CLOSE_SESSION => "CLOS",
        _ => "NA",
    }
}
