//! The `KPROF_*` variables: one way to write yes and no, and a warning for each that is mistyped.

use std::collections::BTreeSet;

use clap::{ArgAction, Command};

const PREFIX: &str = "KPROF_";
/// Those that no flag has.
const WITHOUT_FLAG: [&str; 4] =
    ["KPROF_HOST_NAME", "KPROF_KUBE_API", "KPROF_KUBE_NODE", "KPROF_LIBBPF_LOG"];
/// How the variables of the plugin, the build and the tests begin.
const OF_OTHER_PROGRAMS: [&str; 4] =
    ["KPROF_AGENT_NAMESPACE", "KPROF_ARCHIVES", "KPROF_BENCH_", "KPROF_TEST_"];

/// Gives every switch that has a variable the same parser.
pub fn with_booleans(command: Command) -> Command {
    command.mut_subcommands(with_booleans).mut_args(|arg| match (arg.get_action(), arg.get_env()) {
        (ArgAction::SetTrue, Some(variable)) => {
            let advice = format!("set {} to 1, 0, true, false, yes or no", variable.display());
            arg.value_parser(move |text: &str| boolean(text).ok_or_else(|| advice.clone()))
        }
        _ => arg,
    })
}

fn boolean(text: &str) -> Option<bool> {
    match &*text.trim().to_ascii_lowercase() {
        "1" | "true" | "t" | "yes" | "y" | "on" => Some(true),
        "0" | "false" | "f" | "no" | "n" | "off" | "" => Some(false),
        _ => None,
    }
}

/// A line for each of `variables` that is meant for kprof, and that no command reads.
pub fn warnings(
    command: &Command,
    variables: impl Iterator<Item = (String, String)>,
) -> Vec<String> {
    let arguments = command.get_subcommands().flat_map(Command::get_arguments);
    let known: BTreeSet<&str> =
        arguments.filter_map(|it| it.get_env()?.to_str()).chain(WITHOUT_FLAG).collect();
    let unknown = variables.filter(|(name, value)| {
        name.to_ascii_uppercase().starts_with(PREFIX)
            && !known.contains(&**name)
            && !OF_OTHER_PROGRAMS.iter().any(|it| name.starts_with(it))
            && !is_service_link(name, value)
    });
    let warning = |(name, _): (String, String)| {
        let wanted = name[PREFIX.len()..].to_ascii_uppercase();
        let likeness = |known: &str| {
            let known = known.trim_start_matches(PREFIX);
            // KPROF_TOKEN is nearer to KPROF_TOKEN_FILE than its edit distance says.
            strsim::normalized_damerau_levenshtein(known, &wanted)
                + strsim::jaro_winkler(known, &wanted)
        };
        let nearest = known.iter().max_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        let nearest = nearest.copied().unwrap_or_default();
        format!("{name} is no variable of kprof, and is ignored; did you mean {nearest}?")
    };
    unknown.map(warning).collect()
}

/// Kubernetes sets these in every pod beside a Service named `kprof` or `kprof-*`.
fn is_service_link(name: &str, value: &str) -> bool {
    name.ends_with("_SERVICE_HOST")
        || name.contains("_SERVICE_PORT")
        || (name.ends_with("_PORT") && value.contains("://"))
        || name.split("_PORT_").skip(1).any(|it| it.starts_with(|c: char| c.is_ascii_digit()))
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn warned(name: &str, value: &str) -> String {
        warnings(&crate::cli::Cli::command(), [(name.into(), value.into())].into_iter()).concat()
    }

    #[test]
    fn a_mistyped_variable_is_named_with_the_nearest_real_one() {
        for (typed, meant) in [
            ("KPROF_RETENSION", "KPROF_RETENTION"),
            ("KPROF_TOKEN", "KPROF_TOKEN_FILE"),
            ("KPROF_HOSTNAME", "KPROF_HOST_NAME"),
            ("KPROF_OTLP_URL", "KPROF_OTLP"),
            ("kprof_exact", "KPROF_EXACT"),
        ] {
            let warning = warned(typed, "1");
            assert!(
                warning.starts_with(typed) && warning.ends_with(&format!(" {meant}?")),
                "{warning}"
            );
        }
        for name in ["KPROF_", "KPROF_PORT", "KPROF_é"] {
            assert!(warned(name, "7476").starts_with(name));
        }
    }

    #[test]
    fn real_variables_and_those_of_others_pass_in_silence() {
        let names = "KPROF_WINDOW KPROF_KUBE_NODE KPROF_AGENT_NAMESPACE KPROF_TEST_GUEST KPROF PATH \
            KPROF_BENCH_ROUNDS KPROF_SERVICE_HOST KPROF_SERVICE_PORT KPROF_SERVICE_PORT_HTTP KPROF_PORT \
            KPROF_PORT_7476_TCP KPROF_PORT_7476_TCP_ADDR KPROF_METRICS_PORT KPROF_METRICS_PORT_80_TCP_PORT";
        for name in names.split_whitespace() {
            assert_eq!(warned(name, "tcp://127.0.0.1:7476"), "");
        }
    }
}
