//! Layout stores and reconfiguration.
