//! `fairlead explain`
