//! The whole product as real processes on loopback, through the client library and the binary.

mod backups;
mod bad_input;
mod bench;
mod dev;
mod etcd;
mod growing;
mod hosts;
mod load;
mod log;
mod log_commands;
mod namesake;
mod objects;
mod planning;
mod recovering;
mod repair;
mod restart;
mod revoking;
mod security;
mod shrinking;
mod space;
mod stored;
mod support;
mod testbeds;
mod upgrades;
mod watching;
mod zookeeper;
