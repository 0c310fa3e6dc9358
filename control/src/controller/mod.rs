//! The loop that keeps a cluster serving: watch, decide, reconfigure, repair.

mod absences;
mod control_loop;
mod detector;
mod error_log;
mod monitor;
mod observations;
mod room;
mod scheduler;
mod settings;
mod start;
mod store_check;
mod task;

use self::settings::ControllerSettings;
pub use self::start::Controller;
