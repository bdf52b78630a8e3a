use super::*;

fn node(module: &str, inputs: &[usize]) -> GraphNode {
    GraphNode {
        tensor: format!("{module}/t"),
        name: format!("{module}.t"),
        op: "Add".into(),
        inputs: inputs.to_vec(),
        module: module.into(),
    }
}

/// An input and a mask, and then residual blocks of six nodes that each read the mask.
fn blocks(count: usize, name: impl Fn(usize) -> String) -> Vec<GraphNode> {
    let mut nodes = vec![node("", &[]), node("", &[])];
    for block in 0..count {
        let (before, at, module) = (nodes.len() - 1, nodes.len(), name(block));
        let inputs: [&[usize]; 6] = [
            &[before],
            &[at],
            &[0, at + 1],
            &[at + 2],
            &[at + 3],
            &[before, at + 4],
        ];
        nodes.extend(inputs.map(|inputs| node(&module, inputs)));
    }
    nodes
}

fn check(scene: &Scene) {
    let closed = Vec::from_iter(
        scene
            .boxes
            .iter()
            .filter(|placed| !placed.is_open)
            .map(|placed| placed.frame),
    );
    let overlap = |a: &[f64; 4], b: &[f64; 4]| {
        (0..2).all(|i| a[i] < b[i] + b[i + 2] && b[i] < a[i] + a[i + 2])
    };
    for (index, a) in closed.iter().enumerate() {
        assert!((0..2).all(|i| a[i] >= 0.0 && a[i] + a[i + 2] <= scene.size[i]));
        assert!(!closed[..index].iter().any(|b| overlap(a, b)));
    }
    assert!(
        scene
            .edges
            .iter()
            .all(|edge| edge.points.is_sorted_by(|a, b| a[1] <= b[1] + 1e-6))
    );
}

#[test]
fn modules_fold_and_a_shared_mask_becomes_stubs() {
    let outline = Outline::new(&blocks(8, |block| format!("net/layer.{block}"))).unwrap();
    let scene = outline.lay_out(&outline.groups.open_levels(10)).unwrap();
    let closed = scene
        .boxes
        .iter()
        .filter(|placed| placed.title == "6 layers");
    assert!(
        closed
            .map(|placed| placed.name.clone())
            .eq((0..8).map(|block| format!("net.layer.{block}")))
    );
    let whole = outline.lay_out(&outline.every_group()).unwrap();
    assert_eq!(
        whole.boxes.iter().filter(|placed| !placed.is_open).count(),
        50
    );
    assert!(
        whole
            .boxes
            .iter()
            .filter(|placed| placed.stub.is_some())
            .count()
            >= 6
    );
    [scene, whole].iter().for_each(check);
}

#[test]
fn a_small_block_of_modules_is_a_group_and_a_small_module_is_not() {
    let modules = ["stem", "stem", "blocks.0/dw", "blocks.0/pw", "head"];
    let chained = |(id, module): (usize, &str)| node(module, &Vec::from_iter(id.checked_sub(1)));
    let groups = Groups::new(&Vec::from_iter(
        modules.into_iter().enumerate().map(chained),
    ));
    assert_eq!(
        (groups.root(), &*groups.all[0].name, groups.members(0)),
        (1, "blocks.0", &[2, 3][..])
    );
}

#[test]
fn a_module_that_is_left_and_entered_again_is_two_groups() {
    let modules = ["a", "a", "a", "a", "b", "a", "a", "a", "a"];
    let nodes = Vec::from_iter(
        modules
            .iter()
            .enumerate()
            .map(|(id, module)| node(module, &Vec::from_iter(id.checked_sub(1)))),
    );
    let Groups { all, .. } = Groups::new(&nodes);
    assert_eq!(
        all[2].children,
        [Item::Group(0), Item::Node(4), Item::Group(1)]
    );
}

#[test]
fn branches_that_the_file_interleaves_stay_whole() {
    let mut nodes = vec![node("", &[]), node("q", &[0]), node("k", &[0])];
    (3..9).for_each(|id| nodes.push(node(["k", "q"][id % 2], &[id - 2])));
    let groups = Groups::new(&nodes);
    assert_eq!(
        [groups.members(0), groups.members(1)],
        [[1, 3, 5, 7], [2, 4, 6, 8]]
    );
}

#[test]
fn a_large_graph_with_no_names_is_cut_into_stretches() {
    let outline = Outline::new(&blocks(3000, |_| String::new())).unwrap();
    assert!(
        outline
            .groups
            .all
            .iter()
            .all(|group| group.children.len() <= 300)
    );
    assert_eq!(outline.groups.members(outline.groups.root()).len(), 18002);
    check(&outline.lay_out(&BTreeSet::from([0, 7])).unwrap());
}

#[test]
fn any_graph_is_laid_out_with_every_node_once() {
    for seed in 0..40 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut draw = |id: usize| {
            let module = Vec::from_iter(
                (0..random.usize(0..3)).map(|_| ["a", "b"][usize::from(random.u8(..) < 40)]),
            );
            let inputs =
                (0..random.usize(0..3).min(id)).map(|_| id - 1 - random.usize(0..id.min(9)));
            node(&module.join("/"), &Vec::from_iter(inputs))
        };
        let outline = Outline::new(&Vec::from_iter((0..seed as usize * 2).map(&mut draw))).unwrap();
        let scene = outline.lay_out(&outline.every_group()).unwrap();
        assert_eq!(
            scene.boxes.iter().filter(|placed| !placed.is_open).count(),
            outline.nodes.len()
        );
        check(&scene);
    }
}
