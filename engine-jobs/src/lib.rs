//! A job system for game engines.
