//! Who is connected to a server.

use serde::{Deserialize, Serialize};

/// A server's connections.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Clients {}
