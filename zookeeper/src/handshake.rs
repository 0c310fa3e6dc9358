//! Giving a new connection its session.

use std::net::SocketAddr;
use std::time::Duration;

use milonga_objects::lease::{LeaseId, Moment};
use milonga_objects::namespace::server::{NamespaceView, Password, Txn, TxnResult};

use crate::disconnect::DisconnectReason;
use crate::gateway::Gateway;
use crate::limits::SizeLimits;
use crate::processor::ServerCnxn;
use crate::protocol::{JuteReader, Put};

/// Opens or attaches the session that a packet asks for, and appends the answer. It gives none
/// if the session is not to be had, which the client takes to mean that it has expired.
///
/// Either is an update. So the view then has all that the client can have seen elsewhere, and
/// writes that are still on their way through another gateway are refused.
pub(crate) async fn greet(
    gateway: &Gateway,
    peer: SocketAddr,
    packet: &[u8],
    out: &mut Vec<u8>,
) -> Result<Option<ServerCnxn>, DisconnectReason> {
    let input = &mut JuteReader(packet);
    let (_version, seen, timeout, session) =
        (input.int()?, input.long()?, input.int()?, input.long()?);
    let password = Password::try_from(input.buffer()?.unwrap_or_default());
    // Clients from before read-only mode send no flag for it, and some refuse an answer with one.
    let knows_read_only = input.flag().is_ok();

    let (namespace, asked) = (gateway.namespace.handle(), Moment::now());
    // Such a client comes from another namespace or from ZooKeeper, where its session id means
    // something else. An update, unlike a read, also makes the zxid leap past a restore.
    let is_ahead = seen > namespace.read_stale(NamespaceView::zxid)? && {
        namespace.update(Txn::renew(Vec::new())).await?;
        seen > namespace.read_stale(NamespaceView::zxid)?
    };
    let (password, output) = match (session, password) {
        (0, _) if is_ahead => return Err(DisconnectReason::Ahead(seen)),
        (0, _) => {
            let timeout = Duration::from_millis(timeout.try_into().unwrap_or(0));
            let settings = &gateway.settings;
            let timeout =
                timeout.min(settings.max_session_timeout).max(settings.min_session_timeout);
            let (create, password) = Txn::create_session(timeout)
                .map_err(|_| DisconnectReason::Over("a session's timeout"))?;
            (password, namespace.update(create).await?)
        }
        (_, Ok(password)) if !is_ahead => {
            let attach = Txn::attach(LeaseId(session.cast_unsigned()), password);
            (password, namespace.update(attach).await?)
        }
        _ => (Password::default(), TxnResult::Nothing),
    };

    let TxnResult::Attached(attachment, timeout) = output else {
        answer(out, LeaseId(0), &Password::default(), Duration::ZERO, knows_read_only);
        return Ok(None);
    };
    answer(out, attachment.0, &password, timeout, knows_read_only);
    let limits = SizeLimits::new(gateway.settings.max_request);
    Ok(Some(ServerCnxn::new(peer, attachment, timeout, asked, limits)))
}

fn answer(
    out: &mut Vec<u8>,
    LeaseId(session): LeaseId,
    password: &Password,
    timeout: Duration,
    knows_read_only: bool,
) {
    let (version, is_read_only) = (0, false);
    out.packet(|out| {
        out.int(version).int(timeout.as_millis() as i32).long(session.cast_signed());
        out.buffer(Some(password));
        if knows_read_only {
            out.flag(is_read_only);
        }
    });
}
