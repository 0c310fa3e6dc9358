//! ZooKeeper's sessions, and the other things that a node's `ephemeralOwner` can stand for.

use milonga_objects::lease::LeaseId;
use milonga_objects::namespace::Lifetime;
use milonga_objects::namespace::server::Password;

pub(super) const CONTAINER: i64 = i64::MIN;
/// A TTL's milliseconds are the low bits, below one of these. Release 3.5.3 alone had the second.
const TTL_BITS: u32 = 40;
const TTL_MARKS: [u64; 2] = [0xff_0000, 0x80_0000];

pub(super) fn of_ttl(millis: u64) -> i64 {
    (TTL_MARKS[0] << TTL_BITS | millis).cast_signed()
}

pub(super) fn of_session(LeaseId(session): LeaseId) -> i64 {
    session.cast_signed()
}

/// What an owner that is no session stands for. It is none for a session that has ended.
pub(super) fn lifetime(owner: i64) -> Option<Lifetime> {
    let bits = owner.cast_unsigned();
    match owner {
        0 => Some(Lifetime::Persistent),
        CONTAINER => Some(Lifetime::Container),
        _ if TTL_MARKS.contains(&(bits >> TTL_BITS)) => {
            Some(Lifetime::Ttl { millis: bits & ((1 << TTL_BITS) - 1) })
        }
        _ => None,
    }
}

/// Whether a server that has TTL nodes enabled would misread this id, or stop at it. Only a server
/// whose `myid` is 255 makes such ids.
pub(super) fn is_reserved(session: i64) -> bool {
    session == CONTAINER || session >> 56 == -1
}

/// The password that every ZooKeeper gives a session: the first bytes of a `java.util.Random` whose
/// seed is the id and a published constant. So anybody can work it out, and a gateway takes it only
/// for a session that was imported.
pub(super) fn password(session: i64) -> Password {
    const CONSTANT: u64 = 0xb341_5c00;
    const MULTIPLIER: u64 = 0x5_deec_e66d;
    // Java keeps 48 bits of the state, and no higher bit bears on those.
    let mut state = session.cast_unsigned() ^ CONSTANT ^ MULTIPLIER;
    let mut password = Password::default();
    for word in password.chunks_exact_mut(4) {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11);
        word.copy_from_slice(&((state >> 16) as u32).to_le_bytes());
    }
    password
}
