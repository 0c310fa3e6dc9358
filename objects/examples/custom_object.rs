//! An object of your own: a seating plan that never sells a seat twice.

use std::collections::BTreeMap;

use milonga_objects::{Error, Handle, Object, Place, Runtime};
use serde::{Deserialize, Serialize};

/// The view: who has each seat.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Seats(BTreeMap<u32, String>);

#[derive(Clone, Serialize, Deserialize)]
struct Book {
    seat: u32,
    guest: String,
}

impl Object for Seats {
    const KIND: &str = "seating plan";
    type Update = Book;
    /// Who has the seat afterwards.
    type Output = String;

    fn apply(&mut self, Book { seat, guest }: Book, _: Place) -> String {
        self.0.entry(seat).or_insert(guest).clone()
    }
}

pub(crate) async fn run(servers: &str) -> Result<(), Error> {
    // Two runtimes stand for two processes, each with a view of its own.
    let (one, two) = (Runtime::connect(servers).await?, Runtime::connect(servers).await?);
    let desk: Handle<Seats> = one.open("example/seats").await?;
    let site: Handle<Seats> = two.open("example/seats").await?;

    let (at_desk, on_site) = tokio::try_join!(
        desk.update(Book { seat: 7, guest: "first guest".into() }),
        site.update(Book { seat: 7, guest: "second guest".into() }),
    )?;
    assert_eq!(at_desk, on_site);
    assert_eq!(site.read(|seats| seats.0.clone()).await?, [(7, at_desk)].into());
    println!("seat 7 went to the {on_site}");

    one.delete("example/seats").await?;
    tokio::join!(one.close(), two.close());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    run(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7400")).await
}
