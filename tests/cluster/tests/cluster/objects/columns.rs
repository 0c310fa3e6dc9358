//! What scripts rely on in `milonga columns`.

use milonga_objects::Error;
use serde_json::json;

use super::{World, in_a_world};

in_a_world!(columns_are_put_deleted_replaced_and_refused);

async fn columns_are_put_deleted_replaced_and_refused(world: &mut World) -> Result<(), Error> {
    let cli = &world.cli;
    cli.feed("columns put t ряд b=x=y a=- 列= --timestamp -5", "two\nlines").await.ok();
    cli.run("columns put t ряд --super s c=3 --timestamp 7").await.ok();
    let row = "a\t\"two\\nlines\"\t-5\nb\tx=y\t-5\n列\t\t-5\nc\t3\t7\ts\n";
    assert_eq!(cli.run("columns get t ряд").await.ok(), row);
    let tied = cli.run("columns put t ряд b=a 列=z --timestamp -5 --json").await.json();
    assert_eq!(tied, json!({ "timestamp": -5, "won": [false, true] }));

    cli.run("columns delete t ряд --timestamp 6").await.ok();
    cli.run("columns put t ряд a=late --timestamp 6").await.fails(0, "1 of 1 writes lost");
    cli.run("columns put t ряд --super s d=4 --replace --timestamp 7").await.ok();
    let column =
        json!({ "super": "s", "name": "d", "base64": "NA==", "text": "4", "timestamp": 7 });
    assert_eq!(cli.run("columns get t ряд --json").await.json(), column);
    cli.run("columns delete t ряд --super s d").await.ok();
    cli.run("columns get t ряд").await.fails(1, "has no columns");

    assert_eq!(cli.run("columns horizon t 100").await.ok(), "100\n");
    cli.run("columns put t r a=1 --timestamp 99").await.fails(3, "horizon, which is 100");
    cli.run("columns put t r a=1 --timestamp noon").await.fails(2, "a whole number");
    cli.run("columns put t r a").await.fails(2, "NAME=VALUE");
    Ok(())
}
