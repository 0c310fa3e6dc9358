//! The experiments of the Tango paper, and some that it left out.
//!
//! An experiment is one file in `experiments`. It measures, draws its charts, and
//! tests each claim about their shape against what it measured.

mod command;
mod experiment;
mod experiments;
mod figure;
mod files;
mod page;
mod runner;
mod study;

pub(crate) use self::command::PaperFlags;
use self::experiment::Experiment;
use self::figure::{Claim, Figure, Verdict};
use self::study::Study;
