//! Members that fetch their own Works.
