//! What a controller's word on the layout store comes to.

use std::time::{Duration, SystemTime};

use milonga_protocol::wire::StoreHealth;

const DAY: u64 = 24 * 3600;
/// How long before its end a certificate is worth a warning, and fails the health check. After its
/// end no failover can happen, and it takes an operator to renew it.
const WARNING: Duration = Duration::from_secs(30 * DAY);
const ALARM: Duration = Duration::from_secs(7 * DAY);

/// Whether the layout store can be relied on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StoreVerdict {
    /// It can.
    Well,
    /// It can for now, and an operator should know this.
    Ailing(String),
    /// It cannot, for this reason.
    Unfit(String),
}

impl StoreVerdict {
    /// The verdict at `now`.
    pub fn of(health: &StoreHealth, now: SystemTime) -> Self {
        if let Some(fault) = &health.fault {
            return Self::Unfit(format!("nothing can fail over: {fault}"));
        }
        let Some((whose, end)) = &health.certificate else { return Self::Well };
        let now = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let left = Duration::from_secs(*end).saturating_sub(now);
        let when = match left.as_secs().div_ceil(DAY) {
            0 => "has expired".into(),
            1 => "expires within a day".into(),
            days => format!("expires within {days} days"),
        };
        let why = format!("{whose} {when}, and without it nothing can fail over; renew it");
        match left {
            left if left < ALARM => Self::Unfit(why),
            left if left < WARNING => Self::Ailing(why),
            _ => Self::Well,
        }
    }
}
