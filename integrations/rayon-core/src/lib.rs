//! [`engine_jobs_rayon`], under the name that a `[patch]` needs.

pub use engine_jobs_rayon::*;
