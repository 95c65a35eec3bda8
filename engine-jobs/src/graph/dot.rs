//! A graph in Graphviz's DOT language.

use std::collections::HashSet;
use std::fmt::Write;

use super::hazards::Hazards;
use super::shape::{Reason, Shape, Tie};
use crate::base::name::JobName;

/// Graphviz gives a meaning to backslashes and to HTML entities, even inside quotes.
fn quoted(text: &str) -> String {
    let escaped = text.replace('\\', "\\\\").replace('"', "\\\"").replace('&', "&amp;");
    format!("\"{}\"", escaped.replace('\n', "\\n").replace(char::is_control, " "))
}

pub(super) fn to_dot(shape: &Shape, names: &[JobName]) -> String {
    let mut dot = String::from("digraph frame {\n  rankdir=LR;\n  node [shape=box];\n");
    for (job, (name, traits)) in names.iter().zip(&shape.traits).enumerate() {
        let style = if traits.tie != Tie::NONE { ", style=bold" } else { "" };
        let _ = writeln!(dot, "  j{job} [label={}{style}];", quoted(name));
    }
    let mut drawn = HashSet::new();
    Hazards::default().for_each_edge(shape, |before, after, reason| {
        // A builder that was dropped leaves edges to a job that never came.
        if (after as usize) < names.len() && drawn.insert((before, after)) {
            let _ = write!(dot, "  j{before} -> j{after}");
            if let Reason::Conflict { second, .. } = reason {
                let _ =
                    write!(dot, " [style=dashed, label={}]", quoted(&second.resource.to_string()));
            }
            dot.push_str(";\n");
        }
    });
    dot + "}\n"
}
