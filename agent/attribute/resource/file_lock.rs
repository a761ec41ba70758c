//! `file-lock`: waits for a file's lock, laid on its holder.

use crate::attribute::books::{Books, Charge};
use crate::attribute::pools::Pool;
use crate::attribute::wait::Wait;
use crate::profile::{Basis, Detail, Resource};
use crate::raw::Event;

pub fn book<'a>(books: &mut Books<'a>, waits: &[Wait<'a>]) {
    for wait in waits {
        let Event::FileLock { file, holder, retried, standby } = wait.event else { continue };
        let held =
            |at_release| Some(Pool::Exact(holder?, Event::FileLockHeld { file, at_release }));
        let causes: Vec<Pool> = [false, true].into_iter().filter_map(held).collect();
        let basis = if retried { Basis::Inferred } else { Basis::Measured };
        for part in books.by_stack(wait) {
            let path = part.stack().and_then(|stack| stack.path.as_deref()).map(Into::into);
            let detail = Detail::FileLock { path, standby };
            books.add(
                &part,
                Charge { resource: Resource::FileLock, detail, culprit: holder, basis },
                &causes,
            );
        }
    }
}
