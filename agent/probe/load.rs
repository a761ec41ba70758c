//! Loads as many of the wanted programs as the kernel accepts.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};

use super::object::{self, Constants, Object};
use super::request::Request;
use super::trial::Trial;
use super::{catalog, privileges};

/// Also returns why each of the others was refused.
pub fn load(
    request: &Request,
    constants: &Constants,
) -> Result<(Object, BTreeMap<&'static str, String>)> {
    let mut programs = request.programs();
    let mut refused = BTreeMap::new();

    let (sections, trial) = (object::sections()?, Trial::new());
    for &name in &programs {
        let section = sections.get(name).with_context(|| format!("no program is called {name}"))?;
        if let Err(reason) = trial.check(section) {
            refused.insert(name, reason);
        }
    }
    drop(trial);
    programs.retain(|name| !refused.contains_key(name));
    if let Ok(object) = Object::load(&programs, constants) {
        return Ok((object, refused));
    }

    // With neither of these, the little that would load is no recording.
    if let Some(error) = [catalog::CPU_SAMPLER, "sched_switched"]
        .iter()
        .map(|&it| Object::load(&[it].into(), constants).err())
        .reduce(Option::and)
        .flatten()
    {
        bail!(
            "the kernel refused kprof's basic programs ({error:#}); {}",
            privileges::bpf_refusal()
        );
    }
    find_refused(&Vec::from_iter(programs.iter().copied()), constants, &mut refused);
    programs.retain(|name| !refused.contains_key(name));
    Ok((Object::load(&programs, constants).context("cannot load the BPF programs")?, refused))
}

/// Halves the set until the programs that do not load stand alone.
fn find_refused(
    programs: &[&'static str],
    constants: &Constants,
    refused: &mut BTreeMap<&'static str, String>,
) {
    let Err(error) = Object::load(&programs.iter().copied().collect(), constants) else { return };
    match programs {
        [] => {}
        [name] => {
            let advice = "KPROF_LIBBPF_LOG=1 shows why";
            refused
                .insert(name, format!("the kernel refused the program {name} ({error}; {advice})"));
        }
        _ => {
            let (first, second) = programs.split_at(programs.len() / 2);
            find_refused(first, constants, refused);
            find_refused(second, constants, refused);
        }
    }
}
