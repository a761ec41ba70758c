//! Which proxy a request takes, by the variables and the convention of Go's tools.

use std::net::IpAddr;

use hyper::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use crate::environment::setting;

/// In capitals, or else in small letters.
pub fn variable(name: &str) -> Option<String> {
    setting(name).or_else(|| setting(&name.to_lowercase()))
}

/// The proxy's address, with any password in it.
pub fn for_url(url: &Uri) -> Option<String> {
    choose(url, variable)
}

fn choose(url: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<String> {
    let (host, is_tls) = (url.host()?.trim_matches(['[', ']']), url.scheme_str() == Some("https"));
    let proxy = variable(if is_tls { "HTTPS_PROXY" } else { "HTTP_PROXY" })?;
    let is_local = host == "localhost" || host.parse().is_ok_and(|it: IpAddr| it.is_loopback());
    // The matcher knows neither ports nor `*.example.com`.
    let port = format!(":{}", url.port_u16().unwrap_or(if is_tls { 443 } else { 80 }));
    let exceptions = variable("NO_PROXY").unwrap_or_default().to_lowercase().replace("*.", ".");
    let exceptions =
        Vec::from_iter(exceptions.split(',').map(|it| it.trim().trim_end_matches(&port)));
    let matcher = Matcher::builder().all(&proxy).no(exceptions.join(",")).build();
    let is_taken = !is_local && !exceptions.contains(&"*") && matcher.intercept(url).is_some();
    is_taken.then(|| if proxy.contains("://") { proxy } else { format!("http://{proxy}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_scheme_has_its_proxy_and_exceptions_are_read_as_go_reads_them() {
        let variable = |name: &str| match name {
            "HTTPS_PROXY" => Some("user:secret@proxy:3128".to_owned()),
            "NO_PROXY" => Some("10.0.0.0/8, .svc,Corp.example,*.lab,api:6443,fd00::/8".into()),
            _ => None,
        };
        let proxy = |url: &str| choose(&url.parse().unwrap(), variable);
        for host in "10.1.2.3 a.b.svc corp.example x.corp.example k.lab api:6443 localhost 127.0.0.2 [::1] [fd00::1]".split(' ') {
            assert_eq!(proxy(&format!("https://{host}/")), None, "{host}");
        }
        for host in ["11.1.2.3", "notcorp.example", "api"] {
            assert_eq!(
                proxy(&format!("https://{host}/")).unwrap(),
                "http://user:secret@proxy:3128"
            );
        }
        assert_eq!(proxy("http://example.com/"), None);
    }
}
