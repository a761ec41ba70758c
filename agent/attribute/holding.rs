//! Who holds a tight table.

use std::sync::Arc;

use crate::profile::{Basis, Figures};
use crate::raw::CgroupId;

#[derive(Clone)]
pub struct Verdict {
    pub object: Option<Arc<str>>,
    pub culprit: Option<CgroupId>,
    pub basis: Basis,
    pub figures: Figures,
}
