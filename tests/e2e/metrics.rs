//! Metrics, dashboards and alerts.
