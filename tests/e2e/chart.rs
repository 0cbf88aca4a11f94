//! The Helm chart, installed for real, with the binary run as its manifests say.
