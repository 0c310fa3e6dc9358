//! Two writers with one timestamp: column by column they leave a mix, and as replacements they do
//! not.

use milonga_objects::{ColumnBatch, Columns, ColumnsError, Runtime};

const TABLE: &str = "example/addresses";
const ADDRESSES: [[(&str, &str); 2]; 2] =
    [[("city", "Rosario"), ("street", "Córdoba")], [("city", "Montevideo"), ("street", "Sarandí")]];

async fn address(table: &Columns, row: &str) -> Result<String, ColumnsError> {
    let columns = table.get(row).await?;
    Ok(Vec::from_iter(columns.iter().map(|it| String::from_utf8_lossy(&it.value))).join(", "))
}

pub(crate) async fn run(servers: &str) -> Result<(), ColumnsError> {
    let runtime = Runtime::connect(servers).await?;
    let table: Columns = runtime.open(TABLE).await?;

    // Cassandra's rule: on a tie, each column takes the greater value.
    let mut won = Vec::new();
    for columns in ADDRESSES {
        let puts = columns
            .iter()
            .fold(ColumnBatch::at(100), |it, (name, value)| it.put("a", name, *value));
        won.push(table.write(puts).await?);
    }
    assert_eq!(won, [[true, true], [false, true]]);
    assert_eq!(address(&table, "a").await?, "Rosario, Sarandí");
    println!("column by column: {}", address(&table, "a").await?);

    for columns in ADDRESSES {
        let replacement = ColumnBatch::at(100).replace("b", columns);
        runtime.transact(async |tx| table.write_in(tx, replacement.clone()).await).await?;
    }
    assert_eq!(address(&table, "b").await?, "Montevideo, Sarandí");
    println!("as replacements: {}", address(&table, "b").await?);

    runtime.delete(TABLE).await?;
    runtime.close().await;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), ColumnsError> {
    run(std::env::args().nth(1).as_deref().unwrap_or("127.0.0.1:7400")).await
}
