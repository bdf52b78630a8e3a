//! A task that is written as plain sequential code, and that its host drives one pass at a time. The host
//! shares each pass's samples out among threads or workers, which the core knows nothing of.

use super::{Engine, PassKind, PassRequest, SampleResult, SampleSet};
use crate::compare::Totals;
use crate::error::Result;
use crate::report::Report;
use crate::report::tuning::Training;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

#[derive(Default)]
struct Mailbox {
    request: Option<PassRequest>,
    notice: Option<Notice>,
    /// Those whose turn has yet to come.
    results: BTreeMap<usize, SampleResult>,
    /// Of a comparison that is under way.
    totals: Totals,
}

/// An epoch has ended.
pub struct Notice {
    pub training: Training,
    /// To resume from, if that is wanted.
    pub checkpoint: Option<Vec<u8>>,
}

/// The task's side.
pub struct Scheduler {
    pub engine: Arc<Engine>,
    mailbox: Rc<RefCell<Mailbox>>,
}

impl Scheduler {
    /// It waits until the host has taken it.
    pub async fn notify(&self, notice: Notice) {
        self.mailbox.borrow_mut().notice = Some(notice);
        poll_fn(|_| {
            if self.mailbox.borrow().notice.is_some() {
                Poll::Pending
            } else {
                Poll::Ready(())
            }
        })
        .await;
    }

    pub async fn compare(&self) -> Result<Report> {
        let comparison = self.engine.comparison()?;
        let request = SampleSet::of_all(comparison.samples()).request(
            "Comparing",
            PassKind::Compare,
            Vec::new(),
        );
        self.each(request, |result| {
            if let SampleResult::Scores(scores) = result {
                self.mailbox.borrow_mut().totals.add(scores);
            }
        })
        .await;
        Ok(comparison.report(&std::mem::take(&mut self.mailbox.borrow_mut().totals)))
    }

    /// Hands over the results in the order of the samples, so that no result depends on how they were shared out.
    pub async fn each(&self, request: PassRequest, mut take: impl FnMut(SampleResult)) {
        let count = request.sample_set.samples;
        self.mailbox.borrow_mut().request = (count > 0).then_some(request);
        for index in 0..count {
            take(
                poll_fn(|_| {
                    self.mailbox
                        .borrow_mut()
                        .results
                        .remove(&index)
                        .map_or(Poll::Pending, Poll::Ready)
                })
                .await,
            );
        }
    }
}

pub enum Next<T> {
    Pass(Box<PassRequest>),
    Notice(Box<Notice>),
    Done(T),
}

/// The host's side.
pub struct Task<T> {
    task: Option<Pin<Box<dyn Future<Output = Result<T>>>>>,
    mailbox: Rc<RefCell<Mailbox>>,
    result: Option<Result<T>>,
}

impl<T: 'static> Task<T> {
    pub fn new(
        engine: Arc<Engine>,
        task: impl AsyncFnOnce(&Scheduler) -> Result<T> + 'static,
    ) -> Task<T> {
        let mailbox = Rc::<RefCell<Mailbox>>::default();
        let scheduler = Scheduler {
            engine,
            mailbox: mailbox.clone(),
        };
        Task {
            task: Some(Box::pin(async move { task(&scheduler).await })),
            mailbox,
            result: None,
        }
    }

    fn advance(&mut self) {
        let context = &mut Context::from_waker(Waker::noop());
        if let Some(Poll::Ready(result)) =
            self.task.as_mut().map(|task| task.as_mut().poll(context))
        {
            (self.task, self.result) = (None, Some(result));
        }
    }

    /// Every result of the pass before must have been added.
    pub fn proceed(&mut self) -> Result<Next<T>> {
        self.advance();
        if let Some(notice) = self.mailbox.borrow_mut().notice.take() {
            return Ok(Next::Notice(Box::new(notice)));
        }
        match (self.result.take(), self.mailbox.borrow_mut().request.take()) {
            (Some(result), _) => result.map(Next::Done),
            (_, Some(request)) => Ok(Next::Pass(Box::new(request))),
            _ => Err(invalid!("some samples were not measured")),
        }
    }

    /// Of the samples so far, while a comparison is under way.
    pub fn provisional(&self, engine: &Engine) -> Option<Report> {
        let totals = &self.mailbox.borrow().totals;
        let samples = Some(totals.samples()).filter(|&samples| samples > 0)?;
        Some(
            Report {
                samples,
                ..engine.comparison().ok()?.report(totals)
            }
            .concluded(),
        )
    }

    /// `index` is the sample's place in the pass. They may come in any order.
    pub fn add(&mut self, index: usize, result: SampleResult) {
        self.mailbox.borrow_mut().results.insert(index, result);
        self.advance();
    }
}
