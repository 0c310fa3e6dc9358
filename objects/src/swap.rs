//! Compare-and-swap of values that have more than one encoding.
//!
//! A view has no types, so it compares bytes. But a hash map's bytes differ each time, and a type
//! that has gained a field no longer has the bytes that it was read from. So values are compared
//! here, and the update expects the bytes that were found.

use milonga_runtime::{Error, Handle, Object, encoding};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::value::Value;

/// None stands for an absent value.
pub(crate) fn is_expected<V: Serialize + DeserializeOwned>(
    found: Option<&Value>,
    expected: Option<&V>,
) -> Result<bool, Error> {
    match (found, expected) {
        (Some(found), Some(expected)) => encoding::holds(&found.0, expected),
        _ => Ok(found.is_none() && expected.is_none()),
    }
}

/// `find` gives the stored value. `swap` makes the update that expects it, and `succeeded` judges
/// its output.
pub(crate) async fn compare_and_swap<O: Object, V: Serialize + DeserializeOwned>(
    object: &Handle<O>,
    expected: Option<&V>,
    find: impl Fn(&O) -> Option<Value>,
    swap: impl Fn(Option<Value>) -> Result<O::Update, Error>,
    succeeded: impl Fn(O::Output, &Option<Value>) -> bool,
) -> Result<bool, Error> {
    let is_expected = |found: &Option<Value>| is_expected(found.as_ref(), expected);
    // A stale view will do for a guess, but not for a refusal.
    let mut found = object.read_stale(&find)?;
    if is_expected(&found) != Ok(true) {
        found = object.read(&find).await?;
        if !is_expected(&found)? {
            return Ok(false);
        }
    }
    while !succeeded(object.update(swap(found.clone())?).await?, &found) {
        // The view has played that update, so it is no longer stale.
        found = object.read_stale(&find)?;
        if !is_expected(&found)? {
            return Ok(false);
        }
    }
    Ok(true)
}
