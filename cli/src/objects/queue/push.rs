//! `milonga queue push`.

use std::ffi::OsString;
use std::num::NonZeroUsize;

use futures_util::FutureExt;
use milonga_objects::limits::MAX_RECORD;
use milonga_objects::{Envelope, QueueError};

use super::Queue;
use crate::error::Error;
use crate::input;
use crate::input::pipeline::{self, Miss};
use crate::objects::datum::Datum;
use crate::output::Results;

const IN_FLIGHT: NonZeroUsize = NonZeroUsize::new(1024).unwrap();

#[derive(clap::Args)]
pub(super) struct Args {
    /// The queue, which is created if need be
    pub(super) name: String,
    /// The message, or - for standard input
    #[arg(
        required_unless_present = "lines",
        conflicts_with = "lines",
        allow_negative_numbers = true
    )]
    body: Option<OsString>,
    /// Push each line of standard input, in order; lines are read as by `log append --lines`
    #[arg(long)]
    lines: bool,
    /// Run it after the earlier messages of this group have finished
    #[arg(long, value_name = "G")]
    group: Option<String>,
    /// Push nothing if a message has had this key; with --lines, a line's key is KEY/LINE
    #[arg(long)]
    key: Option<String>,
}

impl Args {
    fn envelope<'a>(&'a self, key: Option<&'a str>) -> Envelope<'a> {
        let envelope = self.group.as_deref().map(Envelope::group).unwrap_or_default();
        key.into_iter().fold(envelope, Envelope::key)
    }
}

pub(super) async fn run(queue: &Queue, args: &Args, json: bool) -> Result<(), Error> {
    let mut out = Results::new();
    let Some(body) = &args.body else {
        let (mut pusher, mut number) = (queue.ordered()?, 0);
        let push = async |line| {
            number += 1;
            let key = args.key.as_ref().map(|key| format!("{key}/{number}"));
            let pushed = pusher.push(args.envelope(key.as_deref()), &Datum::from(Vec::from(line)));
            Ok(Box::pin(pushed.map(|pushed| pushed.map_err(miss))))
        };
        let print = |lines: &[_]| out.receipts(json, "id", lines);
        return pipeline::run(input::lines(MAX_RECORD), IN_FLIGHT, push, print, place).await;
    };
    let body = Datum::from(input::value(body.clone(), MAX_RECORD).await?);
    let id = queue.push(args.envelope(args.key.as_deref()), &body).await?;
    out.receipt(json, "id", id).map_err(|error| error.after(place(id)))
}

fn place(id: u64) -> String {
    format!("message {id}")
}

fn miss(error: QueueError) -> Miss {
    Miss::of(error.into(), "to the queue; push again with the same --key to be sure")
}
