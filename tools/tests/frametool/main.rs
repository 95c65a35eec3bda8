//! Drives the real `frametool` binary, and the library behind it.

mod exercise;
mod explained;
mod export;
mod files;
mod hitches;
mod properties;
mod replay;
mod simulate;
mod support;
mod verdicts;
