//! A consistent copy of two objects, taken while they are written.
//!
//! Each sale adds an order and its price to the takings. Views at one offset agree on the sales,
//! however many come while they are read, and they hold up no writer.

use std::convert::Infallible;

use milonga_objects::{Counter, Error, Map, Offset, Runtime};

const ORDERS: &str = "example/orders";
const TAKINGS: &str = "example/takings";

/// Sells until it is dropped.
async fn sell(
    shop: &Runtime,
    orders: &Map<u64, i64>,
    takings: &Counter,
) -> Result<Infallible, Error> {
    loop {
        shop.transact(async |tx| {
            let order = orders.len_in(tx).await? as u64;
            let price = 100 + order as i64;
            orders.put_in(tx, &order, &price)?;
            takings.add_in(tx, price)
        })
        .await?;
    }
}

async fn copy(backup: &Runtime) -> Result<(Vec<(u64, i64)>, i128), Error> {
    loop {
        match copy_at(backup, backup.now().await?).await {
            // A checkpoint of a large object came between, and forgot that moment.
            Err(Error::Forgotten(_)) => {}
            copy => return copy,
        }
    }
}

async fn copy_at(backup: &Runtime, moment: Offset) -> Result<(Vec<(u64, i64)>, i128), Error> {
    let orders: Map<u64, i64> = backup.open_at(ORDERS, moment).await?;
    let takings: Counter = backup.open_at(TAKINGS, moment).await?;
    Ok((orders.range(..).await?, takings.get().await?))
}

/// Takes copies until it has seen five different states.
async fn audit(backup: &Runtime) -> Result<(), Error> {
    let mut seen = 0;
    for _ in 0..5 {
        let (orders, takings) = loop {
            let (orders, takings) = copy(backup).await?;
            assert_eq!(orders.iter().map(|(_, price)| i128::from(*price)).sum::<i128>(), takings);
            if orders.len() > seen {
                break (orders, takings);
            }
        };
        seen = orders.len();
        println!("a copy has {seen} orders, and takings of {takings}");
    }
    Ok(())
}

pub(crate) async fn run(servers: &str) -> Result<(), Error> {
    let (shop, backup) = (Runtime::connect(servers).await?, Runtime::connect(servers).await?);
    let (orders, takings) = (shop.open(ORDERS).await?, shop.open(TAKINGS).await?);

    tokio::select! {
        Err(error) = sell(&shop, &orders, &takings) => return Err(error),
        audited = audit(&backup) => audited?,
    }

    shop.delete(ORDERS).await?;
    shop.delete(TAKINGS).await?;
    tokio::join!(shop.close(), backup.close());
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Error> {
    run(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7400")).await
}
