//! One core's requests.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::limits::{MAX_RUN_STREAMS, MAX_TOKENS};
use milonga_protocol::wire::{
    EpochId, Layout, Load, Refusal, Reply, Request, SequencerStatus, Status, Wait, object_streams,
};
use milonga_server::shell::{Caller, Context, Handler, ServerIdentity};

use crate::followers::Followers;
use crate::grant::TokenRequest;
use crate::issuer::Issuer;
use crate::space::{Account, Ledger};
use crate::table::RetiredTable;
use crate::term::{Term, Terms};
use crate::watchers::{Topic, WATCHING_CORES, Wakeups};

/// What the cores of a sequencer send each other.
pub enum SequencerMessage {
    /// These topics were granted offsets.
    Granted(Vec<Topic>),
    /// The term has changed.
    NewTerm,
    /// A query that may wait, from a core that cannot watch.
    Follow(Caller, Request),
}

/// One core of a sequencer.
pub struct SequencerCore {
    identity: ServerIdentity,
    core: usize,
    cores: usize,
    terms: Arc<Terms>,
    /// The last term that this core saw. Its requests and followers are all of this one.
    term: Arc<Term>,
    /// The requests of this batch of events, in the order of arrival, and who made each.
    requests: Vec<TokenRequest>,
    callers: Vec<Caller>,
    ledger: Arc<Ledger>,
    /// The room that those requests take.
    account: Option<Account>,
    followers: Followers,
    retired: Vec<RetiredTable>,
}

impl SequencerCore {
    pub(crate) fn new(
        identity: ServerIdentity,
        core: usize,
        cores: usize,
        terms: Arc<Terms>,
        ledger: Arc<Ledger>,
    ) -> Self {
        Self {
            identity,
            core,
            cores,
            term: terms.current(),
            terms,
            requests: Vec::new(),
            callers: Vec::new(),
            ledger,
            account: None,
            followers: Followers::new(core),
            retired: Vec::new(),
        }
    }

    /// Catches up with announcements, which any core may have received.
    fn refresh(&mut self, cx: &mut Context<SequencerMessage>) {
        if self.terms.is_current(&self.term) {
            return;
        }
        self.requests.clear();
        for caller in self.callers.drain(..) {
            cx.reply(caller, Refusal::WrongEpoch.into());
        }
        self.followers.dismiss(cx);
        // The last core to let go of a term frees its table.
        let ended = Arc::into_inner(mem::replace(&mut self.term, self.terms.current()));
        self.retired.extend(ended.and_then(|term| term.issuer).map(Issuer::retire));
    }

    fn enqueue(
        &mut self,
        cx: &mut Context<SequencerMessage>,
        caller: Caller,
        epoch: EpochId,
        request: TokenRequest,
        load: Load,
    ) {
        if let Err(why) = validate(&request) {
            return cx.reply(caller, Reply::invalid(why));
        }
        // Whether the term still stands is asked once for the whole batch, in `turn`.
        if epoch.epoch > self.term.epoch {
            self.refresh(cx);
        }
        let account = self.account.get_or_insert_with(|| self.ledger.open());
        let is_of_objects = request.streams.iter().any(|(it, _)| object_streams::contains(*it));
        let admit = |_| self.ledger.admit(account, load, is_of_objects, cx.now());
        if let Err(refusal) = self.term.issuer_of(epoch).and_then(admit) {
            return cx.reply(caller, refusal.into());
        }
        self.requests.push(request);
        self.callers.push(caller);
    }

    fn grant(&mut self, cx: &mut Context<SequencerMessage>) {
        let Some(issuer) = self.term.issuer.as_ref().filter(|_| !self.requests.is_empty()) else {
            return;
        };
        let (mut wakeups, mut callers) = (Wakeups::new(), self.callers.drain(..));
        issuer.grant(&self.requests, cx.now(), &mut wakeups, &mut |reply| {
            cx.reply(callers.next().expect("each request has its caller"), reply);
        });
        self.requests.clear();
        for (core, topics) in wakeups {
            if core == self.core {
                self.followers.wake(cx, issuer, topics);
            } else {
                cx.post(core, SequencerMessage::Granted(topics));
            }
        }
    }

    fn announce(
        &mut self,
        cx: &mut Context<SequencerMessage>,
        layout: Arc<Layout>,
    ) -> Result<(), Refusal> {
        // Holding the term that ends keeps its table from being freed in one go, by the swap.
        self.refresh(cx);
        if self.terms.announce(&layout, cx.now())? {
            for core in (0..self.cores).filter(|&core| core != self.core) {
                cx.post(core, SequencerMessage::NewTerm);
            }
        }
        // Only now, so that a client which learns the layout here finds its epoch started.
        cx.publish(layout);
        Ok(())
    }

    fn status(&self, now: Instant) -> Status {
        let issuer = self.term.issuer.as_ref();
        let sequencer = SequencerStatus {
            origin: self.term.origin,
            epoch: self.term.epoch,
            active: issuer.is_some(),
            exhausted: issuer.is_some_and(Issuer::is_exhausted),
            space: self.ledger.space(now),
        };
        self.identity.status(Some(sequencer), Vec::new())
    }
}

impl Handler for SequencerCore {
    type Message = SequencerMessage;

    fn request(&mut self, cx: &mut Context<SequencerMessage>, caller: Caller, request: Request) {
        match request {
            Request::Tokens { epoch, count, streams, load } => {
                self.enqueue(cx, caller, epoch, TokenRequest { count, streams }, load);
            }
            Request::Space(op) => {
                let space = self.ledger.perform(&op, cx.now());
                cx.reply(caller, space.map_or_else(Reply::from, |it| Reply::Space(Box::new(it))));
            }
            Request::Tail { wait, .. } if wait != Wait::NONE && self.core >= WATCHING_CORES => {
                cx.post(self.core % WATCHING_CORES, SequencerMessage::Follow(caller, request));
            }
            Request::Tail { epoch, stream, from, wait } => {
                self.refresh(cx);
                match self.term.issuer_of(epoch) {
                    Ok(issuer) => self.followers.ask(cx, issuer, caller, (stream, from), wait),
                    Err(refusal) => cx.reply(caller, refusal.into()),
                }
            }
            Request::Announce(layout) => {
                let reply = self.announce(cx, layout).map_or_else(Reply::from, |()| Reply::Done);
                cx.reply(caller, reply);
            }
            Request::Status => {
                self.refresh(cx);
                cx.reply(caller, Reply::Status(Box::new(self.status(cx.now()))));
            }
            _ => cx.reply(caller, Reply::invalid("this server is a sequencer, and has no units")),
        }
    }

    fn message(&mut self, cx: &mut Context<SequencerMessage>, message: SequencerMessage) {
        self.refresh(cx);
        match (message, &self.term.issuer) {
            // A grant of an earlier term does no harm: it only makes followers look again.
            (SequencerMessage::Granted(topics), Some(issuer)) => {
                self.followers.wake(cx, issuer, topics)
            }
            (SequencerMessage::Granted(_) | SequencerMessage::NewTerm, _) => {}
            (SequencerMessage::Follow(caller, request), _) => self.request(cx, caller, request),
        }
    }

    fn turn(&mut self, cx: &mut Context<SequencerMessage>) -> Option<Instant> {
        self.refresh(cx);
        self.account.take().into_iter().for_each(|account| self.ledger.close(account));
        self.grant(cx);
        let deadline =
            self.term.issuer.as_ref().and_then(|issuer| self.followers.expire(cx, issuer));
        self.retired.pop_if(RetiredTable::free_some);
        if self.retired.is_empty() { deadline } else { Some(cx.now()) }
    }
}

fn validate(request: &TokenRequest) -> Result<(), String> {
    if !(1..=MAX_TOKENS).contains(&request.count) {
        Err(format!("a request takes from 1 to {MAX_TOKENS} tokens"))
    } else if request.streams.len() > MAX_RUN_STREAMS {
        Err(format!("a run is on at most {MAX_RUN_STREAMS} streams"))
    } else if !request.streams.is_sorted_by(|(a, _), (b, _)| a < b) {
        Err("streams must be in rising order, without repeats".into())
    } else if request.streams.iter().any(|&(_, place)| place >= request.count) {
        Err("a stream's last entry must be within the run".into())
    } else {
        Ok(())
    }
}
