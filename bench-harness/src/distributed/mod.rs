//! Load from generators that are processes of their own, on any machines.
//!
//! A generator is the `milonga` binary, which is told what to do on its standard input and answers
//! on its standard output, so a child, a namespace and `ssh` are all alike. The [`Driver`]
//! sends each step to every generator at once. In each, an [`Agent`] runs the workload's
//! [`GeneratorJob`] and times the calls on its own clock. It stops when its input ends.

mod agent;
mod driver;
mod process;
mod protocol;
mod slice;

pub(crate) use self::agent::{Agent, GeneratorJob, JobKind, generate};
pub(crate) use self::driver::{Driver, Measured};
pub use self::driver::{Progress, RunStage};
pub(crate) use self::slice::LoadSlice;
