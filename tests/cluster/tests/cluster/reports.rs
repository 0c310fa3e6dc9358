//! What the harness saves and draws.
