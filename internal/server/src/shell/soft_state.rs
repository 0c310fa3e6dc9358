//! What a server keeps for others: the layout for clients, controllers' reports for each other,
//! and readers' fill requests for a controller. All of it can be lost without harm.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use milonga_protocol::wire::limits::{MAX_LAYOUT, PAGE};
use milonga_protocol::wire::{
    Address, Epoch, Layout, Offset, Refusal, Reply, Report, Request, Wait,
};

use crate::shell::limits::MAX_REPORTS;
use crate::shell::{Caller, Context, Waiters};

#[derive(Default)]
pub(crate) struct SoftState {
    /// With its encoded length.
    layout: Option<(Arc<Layout>, usize)>,
    /// The epoch of that layout, and when it came.
    published: Option<(Epoch, Instant)>,
    /// By the epoch that they have.
    waiters: Waiters<Epoch, Caller>,
    reports: BTreeMap<Address, (Report, Instant)>,
    /// The start and the end of each.
    fill_requests: BTreeSet<(Offset, Offset)>,
    /// Controllers that wait for a fill request.
    controllers: Waiters<(), Caller>,
}

impl SoftState {
    pub(crate) fn layout<M>(
        &mut self,
        cx: &mut Context<M>,
        caller: Caller,
        after: Epoch,
        wait: Wait,
    ) {
        match self.layout.as_ref().filter(|(layout, _)| layout.epoch > after) {
            Some(&(_, len)) if len > caller.allowance() => {
                cx.defer(caller, Request::Layout { after, wait: Wait::NONE }, len);
            }
            Some((layout, _)) => cx.reply(caller, Reply::Layout(Some(layout.clone()))),
            None => {
                if let Err(caller) = self.waiters.add(after, cx.now() + wait.duration(), caller) {
                    cx.reply(caller, Reply::Layout(None));
                }
            }
        }
    }

    pub(crate) fn publish<M>(&mut self, cx: &mut Context<M>, layout: Arc<Layout>) {
        let epoch = layout.epoch;
        if self.layout.as_ref().is_some_and(|(current, _)| current.epoch >= epoch) {
            return;
        }
        let len = layout.encoded_len();
        self.layout = Some((layout, len));
        self.published = Some((epoch, cx.now()));
        for (_, caller) in self.waiters.wake(..epoch) {
            self.layout(cx, caller, Epoch(0), Wait::NONE);
        }
    }

    pub(crate) fn epoch_age(&self, now: Instant, epoch: Epoch) -> Reply {
        match self.published {
            Some((latest, since)) if latest == epoch => Reply::EpochAge(now - since),
            _ => Refusal::WrongEpoch.into(),
        }
    }

    pub(crate) fn gossip(&mut self, now: Instant, report: Report) -> Reply {
        if report.encoded_len() > MAX_LAYOUT / MAX_REPORTS {
            return Reply::invalid("the report is too long");
        }
        self.reports.remove(&report.controller);
        if self.reports.len() >= MAX_REPORTS
            && let Some((oldest, _)) = self.reports.iter().min_by_key(|(_, (_, at))| *at)
        {
            self.reports.remove(&oldest.clone());
        }
        let others = self.reports(now);
        self.reports.insert(report.controller.clone(), (report, now));
        others
    }

    pub(crate) fn reports(&self, now: Instant) -> Reply {
        Reply::Reports(self.reports.values().map(|(it, at)| (it.clone(), now - *at)).collect())
    }

    /// A fill request that finds no room is dropped, and its reader makes it again.
    pub(crate) fn request_fill<M>(
        &mut self,
        cx: &mut Context<M>,
        caller: Caller,
        range: Range<Offset>,
    ) {
        if self.fill_requests.len() < PAGE {
            self.fill_requests.insert((range.start, range.end));
        }
        cx.reply(caller, Reply::Done);
    }

    pub(crate) fn fill_requests<M>(&mut self, cx: &mut Context<M>, caller: Caller, wait: Wait) {
        if let Err(caller) = self.controllers.add((), cx.now() + wait.duration(), caller) {
            cx.reply(caller, Reply::FillRequests(Vec::new()));
        }
    }

    /// Hands over the batch's fill requests, answers those who have waited long enough, and returns the
    /// next deadline.
    pub(crate) fn turn<M>(&mut self, cx: &mut Context<M>) -> Option<Instant> {
        while let Some(caller) = self.waiters.expire(cx.now()) {
            cx.reply(caller, Reply::Layout(None));
        }
        if !self.fill_requests.is_empty() && !self.controllers.is_empty() {
            let fill_requests = std::mem::take(&mut self.fill_requests).into_iter();
            let fill_requests = Vec::from_iter(fill_requests.map(|(start, end)| start..end));
            // All are told, since some may have gone with an earlier epoch.
            for (_, controller) in self.controllers.wake(..) {
                cx.reply(controller, Reply::FillRequests(fill_requests.clone()));
            }
        }
        while let Some(controller) = self.controllers.expire(cx.now()) {
            cx.reply(controller, Reply::FillRequests(Vec::new()));
        }
        [self.waiters.deadline(), self.controllers.deadline()].into_iter().flatten().min()
    }
}
