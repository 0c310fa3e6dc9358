//! Reading a run of keys that are neighbours in the order of their bytes, a page at a time.

use milonga_runtime::{Error, Handle, Keys, Object, Page, Place, Span, Transaction};

use crate::key;
use crate::tree::Tree;
use crate::value::{Key, Value};

/// The keys from `start` up to `end`, which is left out, and the direction to read them in.
#[derive(Clone, Debug)]
pub(crate) struct Run {
    pub(crate) start: Vec<u8>,
    pub(crate) end: Vec<u8>,
    pub(crate) reverse: bool,
}

impl Run {
    pub(crate) fn all() -> Self {
        Self { start: Vec::new(), end: vec![key::CEILING], reverse: false }
    }

    /// The key, and the rows of an index that start with it.
    pub(crate) fn of(key: &[u8]) -> Self {
        Self { start: key.into(), end: key::past(key), reverse: false }
    }

    pub(crate) fn raise_start(&mut self, start: Vec<u8>) {
        self.start = start.max(std::mem::take(&mut self.start));
    }

    pub(crate) fn lower_end(&mut self, end: Vec<u8>) {
        self.end = end.min(std::mem::take(&mut self.end));
    }

    /// Leaves what is read after the key.
    pub(crate) fn skip_past(&mut self, key: &[u8]) {
        if self.reverse { self.lower_end(key.into()) } else { self.raise_start(key::past(key)) }
    }

    /// Leaves the key, and what is read before it.
    fn stop_at(&mut self, key: &[u8]) {
        if self.reverse { self.raise_start(key.into()) } else { self.lower_end(key::past(key)) }
    }

    pub(crate) fn span(&self) -> Span<'_> {
        Span::Range(&self.start, Some(&self.end))
    }

    pub(crate) fn iter<'a>(&'a self, tree: &'a Tree) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
        tree.iter_in(self.span(), self.reverse)
    }

    pub(crate) fn first(&self, tree: &Tree, limit: usize) -> Vec<(Key, Value)> {
        self.iter(tree).take(limit).map(|(key, value)| (key.into(), value.into())).collect()
    }

    /// A copy of a view that has the first `limit` keys. That of a hosted object has them all.
    pub(crate) async fn view<S: Source>(&self, source: &S, limit: usize) -> Result<S::View, Error> {
        let page = Page { limit, reverse: self.reverse };
        source.object().read_page(&source.keys(self), page, S::View::clone).await
    }

    /// A copy of a view that has the whole run, as the transaction's own updates leave it.
    pub(crate) async fn view_in<S: Source>(
        &self,
        transaction: &mut Transaction,
        source: &S,
    ) -> Result<S::View, Error> {
        let (object, keys) = (source.object(), source.keys(self));
        let mut draft = transaction.read_without_pending(object, &keys, S::View::clone).await?;
        // No update here depends on another key, so those that `Transaction::read` would add to
        // the read could only cause conflicts.
        for update in transaction.pending(object, &keys)? {
            draft.apply(update?, Place::PENDING);
        }
        Ok(draft)
    }

    /// The first `limit` entries.
    pub(crate) async fn read(
        &self,
        source: &impl Source,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        source.first(self.view(source, limit).await?, self, limit)
    }

    /// The same in a transaction, which conflicts only with writes up to the last of them.
    pub(crate) async fn read_in(
        mut self,
        transaction: &mut Transaction,
        source: &impl Source,
        limit: usize,
    ) -> Result<Vec<(Key, Value)>, Error> {
        let (mut found, mut reach) = (Vec::new(), limit);
        while found.len() < limit {
            let (mut part, last) = (self.clone(), self.peek(transaction, source, reach).await?);
            if let Some(last) = &last {
                part.stop_at(last.as_ref());
            }
            let view = part.view_in(transaction, source).await?;
            found.extend(source.first(view, &part, limit - found.len())?);
            let Some(last) = last else { break };
            self.skip_past(last.as_ref());
            reach = reach.saturating_mul(2);
        }
        Ok(found)
    }

    /// The last of the first `count` keys, if there are so many. The keys of a transaction's read
    /// are named before it is made, so this guesses how far to go, and conflicts with nothing.
    async fn peek<S: Source>(
        &self,
        transaction: &mut Transaction,
        source: &S,
        count: usize,
    ) -> Result<Option<Key>, Error> {
        let object = source.object();
        let view = match object.read_stale(|_| ()) {
            _ if count == usize::MAX => return Ok(None),
            Err(Error::NotHosted(_)) => self.view(source, count).await?,
            _ => transaction.read_without_pending(object, &Keys::none(), S::View::clone).await?,
        };
        Ok(source.first(view, self, count)?.into_iter().nth(count - 1).map(|(key, _)| key))
    }
}

/// What has runs: an ordered object, or an index of one.
pub(crate) trait Source: Sync {
    type View: Object;

    fn object(&self) -> &Handle<Self::View>;

    /// What a read of the run depends on.
    fn keys(&self, run: &Run) -> Keys;

    /// The run's first entries in a view.
    fn first(&self, view: Self::View, run: &Run, limit: usize) -> Result<Vec<(Key, Value)>, Error>;
}

/// A view that is a [`Tree`].
pub(crate) trait Ordered: Object {
    fn tree(&self) -> &Tree;
}

impl<O: Ordered> Source for Handle<O> {
    type View = O;

    fn object(&self) -> &Self {
        self
    }

    fn keys(&self, run: &Run) -> Keys {
        // A read of the whole object is validated without looking at any key.
        let is_whole = run.start.is_empty() && run.end == [key::CEILING];
        if is_whole { Keys::all() } else { Keys::none().with(run.span()) }
    }

    fn first(&self, view: O, run: &Run, limit: usize) -> Result<Vec<(Key, Value)>, Error> {
        Ok(run.first(view.tree(), limit))
    }
}
