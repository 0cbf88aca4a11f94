//! Whom Fairlead trusts outside Kubernetes, and what to do about certificates that rustls refuses.

use rustls::pki_types::CertificateDer;

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but the alternative is a large C build")]
pub fn choose_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The system's authorities, where a proxy that inspects TLS has its own, and Mozilla's for a system that has none.
pub fn usual_roots() -> Vec<CertificateDer<'static>> {
    [rustls_native_certs::load_native_certs().certs, webpki_root_certs::TLS_SERVER_ROOT_CERTS.to_vec()].concat()
}

pub fn for_ureq(roots: &[CertificateDer]) -> ureq::tls::RootCerts {
    choose_provider();
    roots.iter().map(|root| ureq::tls::Certificate::from_der(root).to_owned()).into()
}

pub fn to_pem(certificates: &[impl AsRef<[u8]>]) -> String {
    certificates.iter().map(|der| pem::encode(&pem::Pem::new("CERTIFICATE", der.as_ref()))).collect()
}

/// kubectl accepts these certificates, so the bare error would leave a user with no idea what to change.
pub fn with_advice(error: String) -> String {
    if error.contains("UnsupportedCertVersion") {
        error
            + ": a certificate is X.509 v1, as MicroK8s makes its clients'; issue it again with an extension \
               such as extendedKeyUsage, or use a token"
    } else if error.contains("CaUsedAsEndEntity") {
        error + ": the server shows an authority's certificate; give it one of its own, with basicConstraints CA:FALSE"
    } else {
        error
    }
}
