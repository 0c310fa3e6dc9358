//! The manual's pages as doc tests, so that their Rust examples are compiled.
//!
//! They are included here because a published crate cannot read files outside its own folder.
//! The tutorial is not among them: its code is an example, which the tests beside this run.

#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    mod readme {}
    #[doc = include_str!("../../../docs/changes.md")]
    mod changes {}
    #[doc = include_str!("../../../docs/columns.md")]
    mod columns {}
    #[doc = include_str!("../../../docs/custom-objects.md")]
    mod custom_objects {}
    #[doc = include_str!("../../../docs/indexes.md")]
    mod indexes {}
    #[doc = include_str!("../../../docs/ledgers.md")]
    mod ledgers {}
    #[doc = include_str!("../../../docs/locks.md")]
    mod locks {}
    #[doc = include_str!("../../../docs/log.md")]
    mod log {}
    #[doc = include_str!("../../../docs/objects.md")]
    mod objects {}
    #[doc = include_str!("../../../docs/queues.md")]
    mod queues {}
    #[doc = include_str!("../../../docs/space.md")]
    mod space {}
    #[doc = include_str!("../../../docs/testkit.md")]
    mod testkit {}
    #[doc = include_str!("../../../docs/types.md")]
    mod types {}
    #[doc = include_str!("../../../docs/zookeeper.md")]
    mod zookeeper {}
}
