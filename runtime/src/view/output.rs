//! What [`Object::apply`](crate::Object::apply) returned, without its type.

use std::any::Any;

/// Thousands wait for their callers at once. So the usual ones, a flag and `()`, allocate nothing.
pub(crate) enum Output {
    Flag(bool),
    Boxed(Box<dyn Any + Send + Sync>),
}

impl Output {
    #[inline]
    pub(super) fn new<T: Any + Send + Sync>(output: T) -> Self {
        let flag = (&output as &dyn Any).downcast_ref().copied();
        flag.map_or_else(|| Self::Boxed(Box::new(output)), Self::Flag)
    }

    /// For the holder of a handle.
    #[inline]
    pub(crate) fn typed<T: Any>(self) -> T {
        let output = match self {
            Self::Flag(flag) => {
                (&mut Some(flag) as &mut dyn Any).downcast_mut().and_then(Option::take)
            }
            Self::Boxed(boxed) => boxed.downcast().ok().map(|boxed| *boxed),
        };
        output.expect("a view has the type that its handle was opened with")
    }
}
