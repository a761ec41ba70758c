//! The one way that kprof makes HTTP requests to anything but Kubernetes.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::tls::{PemItem, RootCerts, TlsConfig, parse_pem};
use ureq::typestate::AgentScope;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A client for one server, whose requests, body included, end within `timeout`. A 4xx or 5xx status is an error.
/// It trusts the authorities in `SSL_CERT_FILE` if that is set, else the public ones.
pub fn client(url: &str, timeout: Duration) -> Agent {
    // A file that cannot be used must not widen the trust to the public authorities.
    let roots = configured_authorities().unwrap_or_else(|_| RootCerts::new_with_certs(&[]));
    let proxy = url.parse().ok().and_then(|it| crate::proxy::for_url(&it));
    configure(timeout, roots).proxy(proxy.and_then(|it| ureq::Proxy::new(&it).ok())).build().into()
}

/// Fails if [`client`] could trust no server at `url`.
pub fn check_authorities(url: &str) -> Result<()> {
    let is_tls = url.to_ascii_lowercase().starts_with("https:");
    if is_tls { configured_authorities().map(drop) } else { Ok(()) }
}

fn configured_authorities() -> Result<RootCerts> {
    let Some(path) = std::env::var_os("SSL_CERT_FILE").filter(|it| !it.is_empty()) else {
        return Ok(RootCerts::WebPki);
    };
    std::fs::read(&path).map_err(Into::into).and_then(|pem| authorities(&pem)).with_context(|| {
        format!("cannot use {} (correct SSL_CERT_FILE, or unset it)", path.display())
    })
}

/// Between half of `length` and all of it, so that a fleet of agents does not move in step.
pub fn jittered(length: Duration) -> Duration {
    length.mul_f64(0.5 + crate::random::number() as f64 / u64::MAX as f64 / 2.0)
}

/// How long to leave a server alone after this many failures in a row.
pub fn back_off(failures: u32, longest: Duration) -> Duration {
    jittered(Duration::from_secs(1 << failures.min(16)).min(longest))
}

fn authorities(pem: &[u8]) -> Result<RootCerts> {
    let certificates: Vec<_> = parse_pem(pem)
        .filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        })
        .collect();
    ensure!(!certificates.is_empty(), "it holds no PEM certificate");
    Ok(RootCerts::new_with_certs(&certificates))
}

#[allow(deprecated, reason = "ring lacks only post-quantum key exchange, and needs no CMake")]
fn configure(timeout: Duration, roots: RootCerts) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .root_certs(roots)
        .build();
    Agent::config_builder()
        .tls_config(tls)
        .user_agent(concat!("kprof/", env!("CARGO_PKG_VERSION")))
        .timeout_connect(Some(CONNECT_TIMEOUT.min(timeout)))
        .timeout_global(Some(timeout))
}
