//! `fairlead plan`
