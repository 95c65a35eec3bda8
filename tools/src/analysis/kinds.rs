//! Which frames can be compared with each other.

use std::collections::{BTreeMap, HashMap};

use engine_jobs::recording::{Node, Recording};

/// A graph that ran fewer times than this is compared with those that resemble it.
const ENOUGH_FRAMES: usize = 5;

/// For each frame, the median of its kind. Of two in the middle, that is the faster. With it comes
/// whether that kind has enough frames for it to be the usual one.
pub(super) fn medians(recording: &Recording) -> Vec<(usize, bool)> {
    let (frames, families) = (&recording.frames, families(&recording.graphs));
    let graph = |frame: usize| frames[frame].graph.map(|graph| graph as usize);
    let family = |frame: usize| graph(frame).map(|graph| families[graph]);
    let mut by_length: Vec<_> = (0..frames.len()).collect();
    by_length.sort_by_key(|&frame| frames[frame].end - frames[frame].start);
    let (mut of_graph, mut of_family) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
    for frame in by_length {
        of_graph.entry(graph(frame)).or_default().push(frame);
        of_family.entry(family(frame)).or_default().push(frame);
    }
    let median = |frame| {
        let same = Some(&of_graph[&graph(frame)]).filter(|same| same.len() >= ENOUGH_FRAMES);
        let peers = same.unwrap_or(&of_family[&family(frame)]);
        (peers[(peers.len() - 1) / 2], peers.len() >= ENOUGH_FRAMES)
    };
    (0..frames.len()).map(median).collect()
}

/// For each graph, the first one with which it shares most of the smaller one's names.
pub(crate) fn families(graphs: &[Vec<Node>]) -> Vec<usize> {
    let mut family_of_name = HashMap::new();
    let place = |(index, nodes): (usize, &'_ Vec<Node>)| {
        let mut shared = BTreeMap::<usize, usize>::new();
        for &family in nodes.iter().filter_map(|node| family_of_name.get(&node.name)) {
            *shared.entry(family).or_default() += 1;
        }
        let is_close =
            |&(family, names): &(usize, usize)| 2 * names > nodes.len().min(graphs[family].len());
        let family = shared.into_iter().find(is_close).map_or(index, |(family, _)| family);
        for node in nodes {
            family_of_name.entry(node.name.clone()).or_insert(family);
        }
        family
    };
    graphs.iter().enumerate().map(place).collect()
}
