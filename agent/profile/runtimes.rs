//! Tells an application's frames from those of libc, language runtimes and their standard libraries.

use super::{Frame, FrameKind};

/// How their files' names begin.
const MODULES: &str = "libc.so libc- ld- libpthread libdl librt libm.so libgcc libstdc++ libc++ [vdso] python libpython \
    libruby libnode libuv libjvm libjava libnio libnet.so libjli";
const PROGRAMS: [&str; 4] = ["node", "nodejs", "java", "ruby"];
/// How their functions begin, where they are linked in.
const FUNCTIONS: &str =
    "std:: core:: alloc:: rustix:: tokio:: runtime. runtime/ syscall. internal/ os. __ _IO_";
const GO_PACKAGES: &str = "archive bufio bytes compress container context crypto database encoding errors fmt hash internal io iter \
    log maps math mime net os path reflect regexp runtime slices sort strconv strings sync syscall text time unicode vendor";
/// How the names in a perf map begin, after any return type.
const GENERATED: &str = "java. javax. jdk. sun. com.sun. Interpreter StubRoutines call_stub Builtin: BytecodeHandler: Stub: Handler:";

fn begins(name: &str, prefixes: &str) -> bool {
    prefixes.split(' ').any(|prefix| name.starts_with(prefix))
}

fn without_return_type(name: &str) -> &str {
    name.split_once('(')
        .and_then(|(head, _)| head.rsplit(' ').next())
        .filter(|it| it.contains('.'))
        .unwrap_or(name)
}

fn is_standard_script(file: &str) -> bool {
    let is_package = ["-packages/", "/gems/", "/vendor_ruby/"].iter().any(|it| file.contains(it));
    begins(file, "<frozen <internal:")
        || (!is_package
            && ["/python3.", "/lib/ruby/", "/lib64/ruby/", "/share/ruby/"]
                .iter()
                .any(|it| file.contains(it)))
}

impl Frame {
    pub fn is_applications(&self) -> bool {
        let (name, file) =
            (self.name.trim_start_matches(['<', '&']), self.file.as_deref().unwrap_or_default());
        let module =
            self.module.as_deref().and_then(|path| path.rsplit('/').next()).unwrap_or_default();
        let is_runtime = match self.kind {
            FrameKind::Kernel | FrameKind::Marker => true,
            FrameKind::Interpreted => is_standard_script(file),
            FrameKind::Jit => {
                name.contains(" node:")
                    || file.starts_with("node:")
                    || begins(without_return_type(name), GENERATED)
            }
            FrameKind::User if file.ends_with(".go") => {
                name.starts_with("golang.org/x/sys/")
                    || GO_PACKAGES.split(' ').any(|it| name.split(['.', '/']).next() == Some(it))
            }
            FrameKind::User => {
                let is_program = PROGRAMS
                    .contains(&module.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'));
                is_program
                    || begins(module, MODULES)
                    || begins(name, FUNCTIONS)
                    || file.starts_with("/usr/include/")
            }
        };
        self.named && !is_runtime
    }

    /// Such as `scan (app.py:12)`.
    pub fn with_line(&self) -> Option<String> {
        Some(format!(
            "{} ({}:{})",
            self.name,
            self.file.as_deref()?.rsplit('/').next()?,
            self.line?
        ))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtimes_and_their_libraries_are_not_the_application() {
        use FrameKind::*;
        for (kind, name, module, file, is_own) in [
            (User, "unlink", "libc.so.6", "", false),
            (User, "io/ioutil.ReadDir", "app", "/usr/lib/go/src/io/ioutil/ioutil.go", false),
            (User, "golang.org/x/sys/unix.Fadvise", "app", "zsyscall.go", false),
            (User, "logs/rotate.Flush", "app", "/src/rotate.go", true),
            (User, "PyObject_Call", "python3.11", "", false),
            (User, "main", "node_exporter", "", true),
            (Interpreted, "rmtree", "", "/usr/lib/python3.11/shutil.py", false),
            (Interpreted, "view", "", "/usr/lib/python3.11/site-packages/shop/views.py", true),
            (Interpreted, "rm", "", "/usr/lib/ruby/3.1.0/fileutils.rb", false),
            (Jit, "boolean java.io.File.delete()", "", "", false),
            (Jit, "java.lang.String Shop.save(java.io.File)", "", "", true),
            (Jit, "JS:*unlinkSync node:fs:1877:20", "", "", false),
            (Jit, "JS:*save /app/index.js:4:14", "", "", true),
        ] {
            let frame = Frame {
                module: Some(module.into()),
                file: Some(file.into()),
                ..Frame::new(name, kind)
            };
            assert_eq!(frame.is_applications(), is_own, "{name}");
        }
    }
}
