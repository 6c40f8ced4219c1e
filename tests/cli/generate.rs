use crate::support::{Sandbox, fixture, load, relative_error};

#[test]
fn the_solver_matches_the_reference_from_5_to_35() {
    let sandbox = Sandbox::new();
    std::fs::copy(fixture("ns2d_start.npy"), sandbox.path("start.npy")).unwrap();
    sandbox.text(
        "generate ns2d-quick --set generate.initial=start.npy --set generate.grid=[8,16] --set data.path=out.npy",
    );
    let ((shape, actual), (_, expected)) = (sandbox.load("out.npy"), load(&fixture("ns2d_frames.npy")));
    assert_eq!(shape, [2, 31, 1, 8, 16]);
    for (frame, (actual, expected)) in actual.chunks(128).zip(expected.chunks(128)).enumerate() {
        assert!(relative_error(actual, expected) < 2e-3, "frame {frame}: {}", relative_error(actual, expected));
    }
}

#[test]
fn the_data_depends_on_the_seed_and_not_on_the_threads() {
    let sandbox = Sandbox::new();
    let data = |name: &str, settings: &str| {
        sandbox
            .text(&format!("generate tiny.toml --set generate.trajectories=19 --set data.path={name}.npy {settings}"));
        sandbox.load(&format!("{name}.npy")).1
    };
    let one = data("one", "--set threads=1");
    assert_eq!(one, data("five", "--set threads=5"));
    assert!(relative_error(&data("other", "--set seed=1"), &one) > 0.1);
    let len = one.len() / 19;
    assert!(relative_error(&one[..len], &one[len..2 * len]) > 0.1);
}

#[test]
fn an_unfinished_file_is_carried_on() {
    let sandbox = Sandbox::new();
    sandbox.text("generate tiny.toml");
    let whole = sandbox.read("data/tiny.npy");
    // A mark in the finished part shows that it is kept and not solved again.
    let mut marked = whole.clone();
    marked[200] ^= 1;
    sandbox.write("data/more.npy.partial", &marked[..whole.len() * 5 / 9]);
    // As 0.1.0 described it, without the settings of smoke.
    let mut description: serde_json::Value = serde_json::from_slice(&sandbox.read("data/tiny.npy.json")).unwrap();
    description["origin"]["generate"].as_object_mut().unwrap().remove("cell").unwrap();
    sandbox.write("data/more.npy.partial.json", description.to_string());
    sandbox.text("generate tiny.toml --set data.path=data/more.npy");
    assert!(sandbox.read("data/more.npy") == marked);
}

#[test]
fn a_step_that_is_too_large_leaves_no_file() {
    let sandbox = Sandbox::new();
    sandbox.refuses("generate tiny.toml --set generate.cfl=50 --set generate.frames=31", &["blew up", "generate.cfl"]);
    assert_eq!(std::fs::read_dir(sandbox.path("data")).unwrap().count(), 0);
}

#[test]
fn existing_data_is_replaced_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.text("generate tiny.toml");
    let first = sandbox.read("data/tiny.npy");
    sandbox.refuses("generate tiny.toml --set generate.frames=4", &["generate.frames: 6 -> 4", "--overwrite"]);
    sandbox.refuses("run tiny.toml --set seed=3", &["seed: 0 -> 3"]);
    assert!(sandbox.read("data/tiny.npy") == first);
    sandbox.text("generate tiny.toml --set generate.frames=4 --overwrite");
    assert_eq!(sandbox.load("data/tiny.npy").0, [10, 4, 1, 16, 24]);

    // A file of the user's is trained on as it is, even with --overwrite.
    sandbox.write("mine.npy", &first);
    sandbox.refuses("generate tiny.toml --set data.path=mine.npy", &["exists", "--overwrite"]);
    sandbox.text("run tiny.toml --set data.path=mine.npy --set data.axes=ntcxy --set seed=5 --overwrite");
    assert!(sandbox.read("mine.npy") == first);
}
