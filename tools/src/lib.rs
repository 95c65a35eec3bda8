//! Frame workloads.
