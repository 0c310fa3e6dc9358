//! Folders of credentials as they change, and connections made with them, over pipes in memory.

mod reloading;
mod revoking;
mod site;
