//! Runs work that may block for ever on another thread, and walks away if it does.

use std::sync::{Arc, Weak, mpsc};
use std::thread;
use std::time::Duration;

const MAX_STUCK_THREADS: usize = 16;

type Work = Box<dyn FnOnce() + Send>;

/// Work that outlasted its time.
#[derive(Default)]
pub struct Overdue(Weak<()>);

impl Overdue {
    pub fn is_running(&self) -> bool {
        self.0.strong_count() > 0
    }
}

#[derive(Default)]
pub struct Watchdog {
    worker: Option<mpsc::Sender<Work>>,
    /// Each thread holds a clone.
    threads: Arc<()>,
}

impl Watchdog {
    pub fn run<T: Send + 'static>(
        &mut self,
        patience: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Overdue> {
        let worker = self.worker.take().or_else(|| self.spawn()).ok_or_else(Overdue::default)?;
        let (reply, result) = mpsc::sync_channel(1);
        let running = Arc::new(());
        let overdue = Overdue(Arc::downgrade(&running));
        let _ = worker.send(Box::new(move || {
            let _running = running;
            let _ = reply.send(work());
        }));
        let value = result.recv_timeout(patience).map_err(|_| overdue)?;
        self.worker = Some(worker);
        Ok(value)
    }

    fn spawn(&self) -> Option<mpsc::Sender<Work>> {
        let alive = (Arc::strong_count(&self.threads) <= MAX_STUCK_THREADS)
            .then(|| self.threads.clone())?;
        let (worker, inbox) = mpsc::channel::<Work>();
        let serve = move || {
            let _alive = alive;
            inbox.into_iter().for_each(|work| work());
        };
        thread::Builder::new().name("kprof-procfs".into()).spawn(serve).ok().map(|_| worker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stuck_work_does_not_hold_up_the_next() {
        let mut watchdog = Watchdog::default();
        let (_release, blocked) = mpsc::channel::<()>();
        let stuck = watchdog.run(Duration::from_millis(10), move || blocked.recv());
        assert!(stuck.is_err_and(|overdue| overdue.is_running()));
        assert_eq!(watchdog.run(Duration::from_secs(60), || 7).ok(), Some(7));
    }
}
