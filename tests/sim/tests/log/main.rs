//! Whole clusters: made-up runs from seeds, and a script for each way to break a guarantee.

mod availability;
mod bugs;
mod counting;
mod drives;
mod holes;
mod identity;
mod merging;
mod operating;
mod order;
mod parts;
mod programs;
mod reading;
mod rebuilding;
mod recovering;
mod room;
mod scrubbing;
mod sealing;
mod seeds;
mod spreading;
mod support;
mod times;
mod tokens;
