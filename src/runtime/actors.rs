//! Starts actors, stops them together, and notices when one dies.

use std::sync::Arc;

use actix::{Actor, ActorContext, ActorFutureExt, Addr, Arbiter, ArbiterHandle, AsyncContext, Context, WrapFuture};
use futures::future::BoxFuture;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::metrics::Metrics;

/// A group of actors that stop together.
#[derive(Clone)]
pub struct Actors {
    /// Never empty. An actor starts on the first.
    threads: Arc<[ArbiterHandle]>,
    stop: CancellationToken,
    deaths: watch::Sender<Vec<String>>,
    pub metrics: Arc<Metrics>,
}

impl Actors {
    /// Must be called inside an actix System.
    pub fn new() -> Self {
        Self::with_threads(1)
    }

    /// The calling thread is the first of them.
    pub fn with_threads(count: usize) -> Self {
        let (stop, deaths, metrics) = Default::default();
        let threads = [Arbiter::current()].into_iter().chain((1..count).map(|_| Arbiter::new().handle())).collect();
        Self { threads, stop, deaths, metrics }
    }

    pub fn thread_count(&self) -> usize {
        self.threads.len()
    }

    /// The same group, kept to one of its threads. Numbers beyond the last start over.
    pub fn on_thread(&self, number: usize) -> Self {
        Self { threads: [self.threads[number % self.threads.len()].clone()].into(), ..self.clone() }
    }

    /// A group within this one, which stops when its guard is dropped.
    pub fn group(&self) -> (Self, DropGuard) {
        let stop = self.stop.child_token();
        (Self { stop: stop.clone(), ..self.clone() }, stop.drop_guard())
    }

    /// The same group, on a thread that nothing else can keep busy.
    pub fn on_own_thread(&self) -> Self {
        Self { threads: [Arbiter::new().handle()].into(), ..self.clone() }
    }

    /// The names of the actors that ended without being told to.
    pub fn deaths(&self) -> watch::Receiver<Vec<String>> {
        self.deaths.subscribe()
    }

    /// Starts an actor, which must keep its `Pulse` for as long as it lives.
    pub fn start<A: Actor<Context = Context<A>>>(
        &self,
        name: impl Into<String>,
        make: impl FnOnce(Pulse) -> A + Send + 'static,
    ) -> Addr<A> {
        let pulse = Pulse { name: name.into(), stop: self.stop.clone(), deaths: self.deaths.clone() };
        let stopped = self.stop.clone().cancelled_owned();
        A::start_in_arbiter(&self.threads[0], move |context| {
            let actor = make(pulse);
            context.spawn(stopped.into_actor(&actor).map(|(), _, context| context.stop()));
            actor
        })
    }

    /// Starts an actor whose whole job is one loop. It has died if the loop ends.
    pub fn run(&self, name: impl Into<String>, job: impl Future<Output = ()> + Send + 'static) {
        self.start(name, |pulse| Looper { _pulse: pulse, job: Some(Box::pin(job)) });
    }
}

/// Reports its actor dead when dropped, as it is after a panic. An actix Supervisor would not notice one.
pub struct Pulse {
    name: String,
    stop: CancellationToken,
    deaths: watch::Sender<Vec<String>>,
}

impl Drop for Pulse {
    fn drop(&mut self) {
        if !self.stop.is_cancelled() {
            tracing::error!(actor = self.name, "an actor died");
            self.deaths.send_modify(|names| names.push(std::mem::take(&mut self.name)));
        }
    }
}

struct Looper {
    _pulse: Pulse,
    job: Option<BoxFuture<'static, ()>>,
}

impl Actor for Looper {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        if let Some(job) = self.job.take() {
            context.spawn(job.into_actor(self).map(|(), _, context| context.stop()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_actor_that_panics_is_reported_and_one_that_is_stopped_is_not() {
        actix::System::new().block_on(async {
            let actors = Actors::new();
            let (group, guard) = actors.group();
            let (alive, dropped) = tokio::sync::oneshot::channel::<()>();
            group.run("stopped", async move {
                let _alive = alive;
                std::future::pending().await
            });
            drop(guard);
            dropped.await.unwrap_err();
            actors.run("broken", async { panic!("on purpose") });
            assert_eq!(*actors.deaths().wait_for(|names| !names.is_empty()).await.unwrap(), ["broken"]);
        });
    }
}
