//! The interpreters that kprof can read.

use crate::profile::Frame;
use crate::stack::batch::Draft;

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

    /// Script frames go just above the outermost evaluator, and every native frame stays. A thread
    /// that never entered the evaluator runs no script.
    pub fn merge(self, draft: &mut Draft, script: &[Frame]) {
        if let Some(at) = self.place_in(draft) {
            draft.user.splice(at..at, script.iter().cloned());
        }
    }

    pub fn place_in(self, draft: &Draft) -> Option<usize> {
        draft
            .user
            .iter()
            .position(|frame| self.is_evaluator(frame))
            .or(draft.is_truncated.then_some(0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::FrameKind;

    #[test]
    fn interpreters_are_known_by_their_files() {
        let language = |name| Language::of_module(name).map(Language::name);
        assert_eq!(language("python3.11"), Some("Python"));
        assert_eq!(language("libruby-3.1.so.3.1.2"), Some("Ruby"));
        assert_eq!(language("pythonic-server"), None);
    }

    #[test]
    fn script_frames_go_above_the_evaluator() {
        let frames = |names: &str| {
            names.split(';').map(|name| Frame::new(name, FrameKind::User)).collect::<Vec<_>>()
        };
        let merged = |native| {
            let mut draft = Draft { user: frames(native), ..Draft::default() };
            Language::Python.merge(&mut draft, &frames("<module>;work"));
            draft.user
        };
        let native = "main;PyEval_EvalCode;deflate";
        assert_eq!(merged(native), frames("main;<module>;work;PyEval_EvalCode;deflate"));
        assert_eq!(merged("start_thread;blas_worker"), frames("start_thread;blas_worker"));
    }
}
