//! The build script's judgement of a game's lock file.

#[path = "../../src/observers/tracy/copies.rs"]
mod copies;

fn lock_with(versions: &[&str]) -> String {
    let client = "[[package]]\nname = \"tracy-client\"\nversion = \"0.18.5\"\n\
                  dependencies = [\n \"tracy-client-sys 0.29.0\",\n]\n\n";
    let sys = |it| format!("[[package]]\nname = \"tracy-client-sys\"\nversion = \"{it}\"\n\n");
    versions.iter().map(sys).fold(format!("version = 4\n\n{client}"), |lock, sys| lock + &sys)
}

#[test]
fn one_copy_of_tracy_is_accepted() {
    assert_eq!(copies::complaint(&lock_with(&[])), None);
    assert_eq!(copies::complaint(&lock_with(&["0.29.0"])), None);
}

#[test]
fn two_copies_are_refused_with_the_command_that_merges_them() {
    let lock = lock_with(&["0.31.0", "0.29.0"]);
    for lock in [lock.replace('\n', "\r\n"), lock] {
        let complaint = copies::complaint(&lock).unwrap();
        assert!(complaint.contains("`cargo update tracy-client-sys@0.31.0 --precise 0.29.0`"));
    }
}

#[test]
fn a_copy_that_is_too_old_to_share_must_be_upgraded() {
    let complaint = copies::complaint(&lock_with(&["0.31.0", "0.9.0"])).unwrap();
    assert!(complaint.contains("-i tracy-client-sys@0.9.0") && !complaint.contains("--precise"));
}
