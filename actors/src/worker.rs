//! The actor that each decision, the judge and research run in.
//!
//! It runs a bounded number of jobs at once, lets a bounded number wait, and refuses the rest. A job stops when its
//! asker stops waiting, and a panic costs only the job that had it.

use std::collections::VecDeque;
use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, Message, Supervised, Supervisor, WrapFuture};
use futures_util::FutureExt;
use futures_util::future::{Either, LocalBoxFuture, select};
use tokio::sync::oneshot;

use crate::isolation::Panicked;

/// How a worker does one kind of job.
pub trait Does<Job>: 'static {
    type Answer: Send + 'static;

    fn run(&self, job: Job) -> impl Future<Output = Self::Answer>;
}

#[derive(Clone, Copy)]
pub struct Capacity {
    pub at_once: usize,
    pub waiting: usize,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NoAnswer {
    #[error("too much work is waiting already")]
    Full,
    #[error("a rule panicked")]
    Panicked,
}

impl From<Panicked> for NoAnswer {
    fn from(_: Panicked) -> Self {
        Self::Panicked
    }
}

/// The way to a worker, from any thread.
pub struct Worker<W: 'static>(Addr<Jobs<W>>);

impl<W> Clone for Worker<W> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<W> Worker<W> {
    /// Starts it on this thread.
    pub fn start(work: W, capacity: Capacity) -> Self {
        Self(Supervisor::start(move |_| Jobs { work: Rc::new(work), capacity, running: 0, waiting: VecDeque::new() }))
    }

    /// Dropping the future cancels the job.
    pub async fn ask<Job: Send + 'static>(&self, job: Job) -> Result<W::Answer, NoAnswer>
    where
        W: Does<Job>,
    {
        let (reply, answer) = oneshot::channel();
        self.0.do_send(Order { job, reply });
        answer.await.unwrap_or(Err(NoAnswer::Panicked))
    }
}

struct Jobs<W> {
    work: Rc<W>,
    capacity: Capacity,
    running: usize,
    waiting: VecDeque<LocalBoxFuture<'static, ()>>,
}

impl<W: 'static> Jobs<W> {
    fn start_next(&mut self, context: &mut Context<Self>) {
        if self.running < self.capacity.at_once
            && let Some(job) = self.waiting.pop_front()
        {
            self.running += 1;
            context.spawn(job.into_actor(self).map(|(), jobs, context| {
                jobs.running -= 1;
                jobs.start_next(context);
            }));
        }
    }
}

impl<W: 'static> Actor for Jobs<W> {
    type Context = Context<Self>;
}

impl<W: 'static> Supervised for Jobs<W> {
    fn restarting(&mut self, _: &mut Context<Self>) {
        self.running = 0;
        self.waiting.clear();
    }
}

struct Order<Job, Answer> {
    job: Job,
    reply: oneshot::Sender<Result<Answer, NoAnswer>>,
}

impl<Job, Answer> Message for Order<Job, Answer> {
    type Result = ();
}

impl<W: Does<Job>, Job: 'static> Handler<Order<Job, W::Answer>> for Jobs<W> {
    type Result = ();

    fn handle(&mut self, Order { job, mut reply }: Order<Job, W::Answer>, context: &mut Context<Self>) {
        if self.running + self.waiting.len() >= self.capacity.at_once + self.capacity.waiting {
            reply.send(Err(NoAnswer::Full)).ok();
            return;
        }
        let work = self.work.clone();
        self.waiting.push_back(Box::pin(async move {
            if reply.is_closed() {
                return;
            }
            let running = pin!(AssertUnwindSafe(work.run(job)).catch_unwind());
            let answer = match select(running, pin!(reply.closed())).await {
                Either::Left((answer, _)) => answer.map_err(|_| NoAnswer::Panicked),
                Either::Right(_) => return,
            };
            reply.send(answer).ok();
        }));
        self.start_next(context);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::future::join3;

    use super::*;

    /// Answers with what it is sent, and panics if nothing is.
    struct Relay;

    impl Does<oneshot::Receiver<u8>> for Relay {
        type Answer = u8;

        async fn run(&self, job: oneshot::Receiver<u8>) -> u8 {
            job.await.unwrap()
        }
    }

    fn ready(value: u8) -> oneshot::Receiver<u8> {
        let (sender, receiver) = oneshot::channel();
        sender.send(value).unwrap();
        receiver
    }

    #[actix::test]
    async fn a_full_worker_refuses_at_once_and_still_does_what_it_took() {
        let worker = Worker::start(Relay, Capacity { at_once: 1, waiting: 1 });
        let (release, slow) = oneshot::channel();
        let refused = async {
            let refusal = worker.ask(ready(3)).await;
            release.send(1).unwrap();
            refusal
        };
        assert_eq!(join3(worker.ask(slow), worker.ask(ready(2)), refused).await, (Ok(1), Ok(2), Err(NoAnswer::Full)));
    }

    #[actix::test]
    async fn a_job_stops_when_its_asker_leaves() {
        let worker = Worker::start(Relay, Capacity { at_once: 2, waiting: 0 });
        let (mut held, endless) = oneshot::channel();
        let first_done = select(Box::pin(worker.ask(endless)), Box::pin(worker.ask(ready(2)))).await;
        assert!(!held.is_closed());
        drop(first_done);
        held.closed().await;
    }

    #[actix::test]
    async fn a_panic_costs_only_its_own_job() {
        let worker = Worker::start(Relay, Capacity { at_once: 1, waiting: 0 });
        let (_, broken) = oneshot::channel();
        assert_eq!(worker.ask(broken).await, Err(NoAnswer::Panicked));
        assert_eq!(worker.ask(ready(7)).await, Ok(7));
    }
}
