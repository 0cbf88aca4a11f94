//! Switching a hub from Karmada, and back.
