//! Certificates and keys for one fleet, made afresh each time.

use std::{fs, path::Path};

use anyhow::Result;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    PKCS_ECDSA_P256_SHA256,
};

/// Writes ca.crt, tls.crt, tls.key, sa.key and sa.pub. The authority's own key is never stored.
pub fn generate(dir: &Path) -> Result<()> {
    let (mut authority, authority_key) = (CertificateParams::default(), new_key()?);
    authority.distinguished_name.push(DnType::CommonName, "fairlead local fleet");
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    fs::write(dir.join("ca.crt"), authority.self_signed(&authority_key)?.pem())?;

    // One certificate serves every server, and lets the API servers into etcd.
    let (mut server, key) = (CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?, new_key()?);
    server.distinguished_name.push(DnType::CommonName, "localhost");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    server.use_authority_key_identifier_extension = true;
    fs::write(dir.join("tls.crt"), server.signed_by(&key, &Issuer::new(authority, authority_key))?.pem())?;
    fs::write(dir.join("tls.key"), key.serialize_pem())?;

    let signer = new_key()?;
    fs::write(dir.join("sa.key"), signer.serialize_pem())?;
    Ok(fs::write(dir.join("sa.pub"), signer.public_key_pem())?)
}

/// An API server opens dozens of connections to etcd, and etcd 3.4 is fast on no other curve.
fn new_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}
