//! The Rust values that Python's objects hold, and may use or drop on any thread or after a fork.

use std::mem;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use crate::driver::Driver;
use crate::failure::Failure;

/// A value that belongs to one process's runtime, and is dropped within that or not at all.
pub(crate) struct Owned<T> {
    driver: &'static Driver,
    /// None only while it is dropped.
    value: Option<T>,
}

/// One that its calls share.
pub(crate) type Held<T> = Arc<Owned<T>>;

/// For a value that a call has made.
pub(crate) fn hold<T>(value: T) -> Held<T> {
    Arc::new(Owned::new(Driver::latest().expect("a call has a driver"), value))
}

impl<T> Owned<T> {
    pub(crate) fn new(driver: &'static Driver, value: T) -> Self {
        Self { driver, value: Some(value) }
    }

    /// Its driver, which may be inherited.
    pub(crate) fn driver(&self) -> &'static Driver {
        self.driver
    }

    /// Its driver, if that is this process's.
    pub(crate) fn own_driver(&self) -> Result<&'static Driver, Failure> {
        let why = "this came from the parent process through a fork; connect again in the child";
        if self.driver.is_inherited() {
            return Err(Failure::new("ForkError", why));
        }
        Ok(self.driver)
    }

    /// Does something with it that does not wait.
    pub(crate) fn with<R>(&self, act: impl FnOnce(&T) -> R) -> Result<R, Failure> {
        let _entered = self.own_driver()?.enter();
        Ok(act(self))
    }
}

impl<T> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.value.as_ref().expect("it has not been dropped")
    }
}

impl<T> DerefMut for Owned<T> {
    fn deref_mut(&mut self) -> &mut T {
        self.value.as_mut().expect("it has not been dropped")
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        let value = self.value.take();
        // It could wait for a lock that a thread of the parent held, or change the parent's epoll.
        if self.driver.is_inherited() {
            return mem::forget(value);
        }
        let _entered = self.driver.enter();
        drop(value);
    }
}
