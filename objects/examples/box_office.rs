//! A box office that never oversells, and prints every ticket though its processes are killed.
//!
//! `docs/tutorial.md` explains it step by step, and shows all the code below.

use std::time::Duration;

use milonga_objects::{
    Counter, Envelope, LockGuard, LockRequest, Locks, Map, Queue, Runtime, Worker,
};
use serde::{Deserialize, Serialize};

type Failure = Box<dyn std::error::Error>;

#[derive(Serialize, Deserialize)]
struct Booking {
    show: String,
    seat: u32,
}

struct BoxOffice {
    runtime: Runtime,
    /// How many seats each show has left.
    seats: Map<String, u32>,
    /// What each order got.
    bookings: Map<String, Booking>,
    /// The orders whose tickets are still to be printed.
    tickets: Queue<String>,
    printed: Counter,
}

async fn connect(servers: &str) -> Result<BoxOffice, Failure> {
    let runtime = Runtime::connect(servers).await?;
    Ok(BoxOffice {
        seats: runtime.open("seats").await?,
        bookings: runtime.open("bookings").await?,
        tickets: runtime.open("tickets").await?,
        printed: runtime.open("printed").await?,
        runtime,
    })
}

async fn add_show(office: &BoxOffice, show: &str, seats: u32) -> Result<(), Failure> {
    let is_new = office.seats.compare_and_swap(show, None, Some(&seats)).await?;
    if is_new { Ok(()) } else { Err(format!("{show} is on sale already").into()) }
}

async fn book(office: &BoxOffice, order: &str, show: &str) -> Result<Booking, Failure> {
    let BoxOffice { runtime, seats, bookings, tickets, .. } = office;
    let booked = runtime.transact(async |tx| {
        if let Some(booking) = bookings.get_in(tx, order).await? {
            return Ok(booking);
        }
        let Some(left @ 1..) = seats.get_in(tx, show).await? else {
            return Err(format!("{show} has no seats").into());
        };
        let booking = Booking { show: show.into(), seat: left };
        seats.put_in(tx, show, &(left - 1))?;
        bookings.put_in(tx, order, &booking)?;
        tickets.push_in(tx, Envelope::group(show), order)?;
        Ok(booking)
    });
    booked.await
}

async fn print_next(
    office: &BoxOffice,
    worker: &Worker<String>,
    printer: &LockGuard,
) -> Result<(), Failure> {
    let ticket = worker.claim().await?;
    let order = ticket.body()?;
    println!("printing {order}, attempt {}", ticket.attempt());
    tokio::time::sleep(Duration::from_secs(2)).await; // The printer is slow.

    let recorded = office.runtime.transact(async |tx| {
        printer.require_in(tx).await?;
        office.printed.add_in(tx, 1)?;
        Ok::<_, Failure>(ticket.ack_in(tx).await?)
    });
    recorded.await?;
    println!("printed {order}");
    Ok(())
}

async fn run_printer(office: &BoxOffice) -> Result<(), Failure> {
    let ttl = Duration::from_secs(5);
    let worker = office.tickets.worker(ttl)?;
    let locks: Locks = office.runtime.open("locks").await?;

    println!("waiting for the printer");
    let printer = locks.acquire(LockRequest::from("printer").ttl(ttl)).await?;
    println!("got the printer");
    loop {
        tokio::select! {
            printed = print_next(office, &worker, &printer) => printed?,
            lapse = printer.lapsed() => return Err(format!("the lock {lapse}").into()),
        }
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Failure> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let servers = std::env::var("BOX_OFFICE_SERVERS");
    let office = connect(servers.as_deref().unwrap_or("127.0.0.1:7400,127.0.0.1:7401")).await?;
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["add", show, seats] => add_show(&office, show, seats.parse()?).await?,
        ["book", order, show] => {
            let Booking { show, seat } = book(&office, order, show).await?;
            println!("{order} has seat {seat} at {show}");
        }
        ["print"] => run_printer(&office).await?,
        _ => return Err("usage: box_office add SHOW SEATS | book ORDER SHOW | print".into()),
    }
    office.runtime.close().await;
    Ok(())
}
