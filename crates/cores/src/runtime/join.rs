//! Getting a task's result.

use std::any::Any;
use std::panic::AssertUnwindSafe;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_channel::oneshot;
use futures_lite::FutureExt;

use super::task::catch_panic;

/// Why a task has no result.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum JoinError {
    /// Holds the panic's message.
    #[error("the task panicked: {0}")]
    Panicked(String),
    /// The runtime was dropped first.
    #[error("the runtime stopped before the task ended; join tasks before dropping it")]
    Stopped,
}

/// A future of a task's result. If it is dropped, the task goes on.
#[derive(Debug)]
pub struct JoinHandle<T>(oneshot::Receiver<Result<T, JoinError>>);

impl<T> JoinHandle<T> {
    pub(super) fn new() -> (oneshot::Sender<Result<T, JoinError>>, Self) {
        let (sender, receiver) = oneshot::channel();
        (sender, Self(receiver))
    }

    /// Blocks the thread until the task has ended. In a task, use `.await` instead: this would stop
    /// all tasks of its core.
    pub fn join(self) -> Result<T, JoinError> {
        futures_lite::future::block_on(self)
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll(context).map(|sent| sent.unwrap_or(Err(JoinError::Stopped)))
    }
}

pub(super) async fn outcome<F: Future>(future: F) -> Result<F::Output, JoinError> {
    // The `await` drops the future too, so a panic in its destructor is caught with the rest.
    #[expect(clippy::redundant_async_block)]
    let to_the_end = async { future.await };
    let caught = AssertUnwindSafe(to_the_end).catch_unwind().await;
    caught.map_err(|payload| {
        let error = JoinError::Panicked(message(&*payload));
        catch_panic(|| drop(payload));
        error
    })
}

fn message(payload: &(dyn Any + Send)) -> String {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("(not with a message)").into()
}
