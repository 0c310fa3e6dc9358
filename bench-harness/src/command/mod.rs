//! What the subcommands of `milonga bench` are made of.
//!
//! Each is a [`Benchmark`], whose fields are its flags. A workload implements [`SteadyWorkload`]
//! or [`StandaloneWorkload`] instead, and [`Steady`] or [`Standalone`] adds the flags and the
//! steps that all of its kind share.

mod benchmark;
mod flags;
mod output;
mod platform;
mod standalone;
mod steady;

pub(crate) use self::benchmark::Benchmark;
pub use self::benchmark::{BenchContext, Frontend};
pub(crate) use self::flags::{LoadFlags, TemporaryFlags};
pub(crate) use self::output::PrintFlags;
pub use self::output::{Conclusion, Printout};
pub(crate) use self::platform::PlatformFlags;
pub(crate) use self::standalone::{Standalone, StandaloneWorkload};
pub(crate) use self::steady::{Steady, SteadyFlags, SteadyWorkload};
