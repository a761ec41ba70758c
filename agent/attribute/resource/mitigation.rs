//! `mitigation`: CPU samples in the kernel's speculation mitigations. Nobody is their culprit.

use crate::attribute::books::{Books, Charge};
use crate::attribute::sampled::KernelTime;
use crate::profile::{Detail, Resource, mitigation_at};

pub fn book<'a>(books: &mut Books<'a>, times: &[KernelTime<'a>]) {
    if !books.measures(Resource::Mitigation) {
        return;
    }
    for KernelTime { stack, wait } in times {
        if let Some(code) = stack.kernel_functions().next().and_then(mitigation_at) {
            let detail = Detail::Mitigation(code.into());
            books.add(wait, Charge::inferred(Resource::Mitigation, detail, None), &[]);
        }
    }
}
