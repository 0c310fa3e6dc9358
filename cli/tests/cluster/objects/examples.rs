//! The examples of `milonga-objects`, which check their own results.

use milonga_objects::Error;

use super::{World, in_a_world};

#[expect(dead_code, reason = "its main")]
#[path = "../../../../objects/examples/consistent_copy.rs"]
mod consistent_copy;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../objects/examples/custom_object.rs"]
mod custom_object;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../objects/examples/free_list.rs"]
mod free_list;
#[expect(dead_code, reason = "its main")]
#[path = "../../../../objects/examples/new_field.rs"]
mod new_field;

in_a_world!(each_example_runs_twice_and_leaves_nothing);

async fn each_example_runs_twice_and_leaves_nothing(world: &mut World) -> Result<(), Error> {
    let server = world.cluster.cluster_file().sequencers[0].address.as_str();
    for _ in 0..2 {
        custom_object::run(server).await?;
        free_list::run(server).await?;
        consistent_copy::run(server).await?;
        new_field::run(server).await?;
    }
    assert_eq!(world.runtime().await.list().await?, []);
    Ok(())
}
