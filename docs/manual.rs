//! The pages of the manual that have code, as documentation tests.

macro_rules! pages {
    ($($page:ident: $path:literal),+) => {$(
        #[doc = include_str!($path)]
        pub mod $page {}
    )+};
}

pages!(
    readme: "../README.md",
    budgets: "budgets.md",
    composing: "composing.md",
    failures: "failures.md",
    futures: "futures.md",
    game_loop: "game-loop.md",
    getting_started: "getting-started.md",
    integrations: "integrations.md",
    profiling: "profiling.md"
);
