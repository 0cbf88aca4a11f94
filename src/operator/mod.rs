//! The Fairlead resource and its three children.
