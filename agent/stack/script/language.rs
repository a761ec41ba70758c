//! The interpreters that kprof can read.

use crate::profile::Frame;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Language {
    Python,
    Ruby,
}

impl Language {
    pub fn name(self) -> &'static str {
        match self {
            Language::Python => "Python",
            Language::Ruby => "Ruby",
        }
    }

    pub fn of_module(file_name: &str) -> Option<Language> {
        let name = file_name.strip_prefix("lib").unwrap_or(file_name);
        let is = |stem| {
            name.strip_prefix(stem).is_some_and(|rest: &str| !rest.starts_with(char::is_alphabetic))
        };
        if is("python") { Some(Language::Python) } else { is("ruby").then_some(Language::Ruby) }
    }

    pub fn is_evaluator(self, frame: &Frame) -> bool {
        let names: &[&str] = match self {
            Language::Python => {
                &["_PyEval_EvalFrameDefault", "PyEval_EvalFrameEx", "PyEval_EvalCode"]
            }
            Language::Ruby => &["rb_vm_exec", "vm_exec", "vm_exec_core"],
        };
        names.contains(&frame.base_name())
    }
}
