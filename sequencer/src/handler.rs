//! One core's requests.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::limits::{MAX_STREAMS, MAX_TOKENS};
use milonga_protocol::wire::{
    EpochId, Layout, Refusal, Reply, Request, SequencerStatus, Status, Wait,
};
use milonga_server::shell::{Caller, Context, Handler, Identity};

use crate::followers::Followers;
use crate::grant::Claim;
use crate::issuer::Issuer;
use crate::table::Remains;
use crate::term::{Term, Terms};
use crate::watchers::{News, Topic, WATCHING_CORES};

/// What the cores of a sequencer send each other.
pub struct Mail(Letter);

enum Letter {
    /// These topics were granted offsets.
    News(Vec<Topic>),
    /// The term has changed.
    NewTerm,
    /// A query that may wait, from a core that cannot watch.
    Follow(Caller, Request),
}

/// One core of a sequencer.
pub struct Sequencer {
    identity: Identity,
    core: usize,
    cores: usize,
    terms: Arc<Terms>,
    /// The last term that this core saw. Its claims and followers are all of this one.
    term: Arc<Term>,
    /// The claims of this batch of events, in the order of arrival, and who made each.
    claims: Vec<Claim>,
    claimants: Vec<Caller>,
    followers: Followers,
    remains: Vec<Remains>,
}

impl Sequencer {
    pub(crate) fn new(identity: Identity, core: usize, cores: usize, terms: Arc<Terms>) -> Self {
        Self {
            identity,
            core,
            cores,
            term: terms.current(),
            terms,
            claims: Vec::new(),
            claimants: Vec::new(),
            followers: Followers::new(core),
            remains: Vec::new(),
        }
    }

    /// Catches up with announcements, which any core may have received.
    fn refresh(&mut self, cx: &mut Context<Mail>) {
        if self.terms.is_current(&self.term) {
            return;
        }
        self.claims.clear();
        for caller in self.claimants.drain(..) {
            cx.reply(caller, Refusal::WrongEpoch.into());
        }
        self.followers.dismiss(cx);
        // The last core to let go of a term frees its table.
        let ended = Arc::into_inner(mem::replace(&mut self.term, self.terms.current()));
        self.remains.extend(ended.and_then(|term| term.issuer).map(Issuer::into_remains));
    }

    fn claim(&mut self, cx: &mut Context<Mail>, caller: Caller, epoch: EpochId, claim: Claim) {
        if let Err(why) = validate(&claim) {
            return cx.reply(caller, Reply::invalid(why));
        }
        // Whether the term still stands is asked once for the whole batch, in `turn`.
        if epoch.epoch > self.term.epoch {
            self.refresh(cx);
        }
        if let Err(refusal) = self.term.issuer_of(epoch) {
            return cx.reply(caller, refusal.into());
        }
        self.claims.push(claim);
        self.claimants.push(caller);
    }

    fn grant(&mut self, cx: &mut Context<Mail>) {
        let Some(issuer) = self.term.issuer.as_ref().filter(|_| !self.claims.is_empty()) else {
            return;
        };
        let (mut news, mut claimants) = (News::new(), self.claimants.drain(..));
        issuer.grant(&self.claims, &mut news, &mut |reply| {
            cx.reply(claimants.next().expect("each claim has its claimant"), reply);
        });
        self.claims.clear();
        for (core, topics) in news {
            if core == self.core {
                self.followers.wake(cx, issuer, topics);
            } else {
                cx.post(core, Mail(Letter::News(topics)));
            }
        }
    }

    fn announce(&mut self, cx: &mut Context<Mail>, layout: Arc<Layout>) -> Result<(), Refusal> {
        // Holding the term that ends keeps its table from being freed in one go, by the swap.
        self.refresh(cx);
        if self.terms.announce(&layout)? {
            for core in (0..self.cores).filter(|&core| core != self.core) {
                cx.post(core, Mail(Letter::NewTerm));
            }
        }
        // Only now, so that a client which learns the layout here finds its epoch started.
        cx.publish(layout);
        Ok(())
    }

    fn status(&self) -> Status {
        let issuer = self.term.issuer.as_ref();
        let sequencer = SequencerStatus {
            origin: self.term.origin,
            epoch: self.term.epoch,
            active: issuer.is_some(),
            exhausted: issuer.is_some_and(Issuer::is_exhausted),
        };
        self.identity.status(Some(sequencer), Vec::new())
    }
}

impl Handler for Sequencer {
    type Mail = Mail;

    fn request(&mut self, cx: &mut Context<Mail>, caller: Caller, request: Request) {
        match request {
            Request::Tokens { epoch, count, streams } => {
                self.claim(cx, caller, epoch, Claim { count, streams });
            }
            Request::Tail { wait, .. } if wait != Wait::NONE && self.core >= WATCHING_CORES => {
                cx.post(self.core % WATCHING_CORES, Mail(Letter::Follow(caller, request)));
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
                cx.reply(caller, Reply::Status(Box::new(self.status())));
            }
            _ => cx.reply(caller, Reply::invalid("this server is a sequencer, and has no units")),
        }
    }

    fn mail(&mut self, cx: &mut Context<Mail>, Mail(letter): Mail) {
        self.refresh(cx);
        match (letter, &self.term.issuer) {
            // News of an earlier term does no harm: it only makes followers look again.
            (Letter::News(topics), Some(issuer)) => self.followers.wake(cx, issuer, topics),
            (Letter::News(_) | Letter::NewTerm, _) => {}
            (Letter::Follow(caller, request), _) => self.request(cx, caller, request),
        }
    }

    fn turn(&mut self, cx: &mut Context<Mail>) -> Option<Instant> {
        self.refresh(cx);
        self.grant(cx);
        let deadline =
            self.term.issuer.as_ref().and_then(|issuer| self.followers.expire(cx, issuer));
        self.remains.pop_if(Remains::free_some);
        if self.remains.is_empty() { deadline } else { Some(cx.now()) }
    }
}

fn validate(claim: &Claim) -> Result<(), String> {
    if !(1..=MAX_TOKENS).contains(&claim.count) {
        Err(format!("a request takes from 1 to {MAX_TOKENS} tokens"))
    } else if claim.streams.len() > MAX_STREAMS {
        Err(format!("an entry is on at most {MAX_STREAMS} streams"))
    } else if !claim.streams.is_sorted_by(|a, b| a < b) {
        Err("streams must be in rising order, without repeats".into())
    } else {
        Ok(())
    }
}
