use super::DataOptions;
use crate::api::Inference;
use crate::error::Result;
use crate::testing::{Net, floats, inputs, npy};

/// The samples that a model with this input gets from an array that counts up from 0.
fn samples(input: &[usize], array: &[usize]) -> Result<Vec<Vec<f32>>> {
    let values = Vec::from_iter((0..array.iter().product()).map(|value: usize| value as f32));
    let net = Net::new(input).node("Relu", &["x"], "y");
    let files = inputs(net.file(), None, npy("data.npy", &floats(array, &values)));
    let dataset = Inference::new(&files, &DataOptions::default(), false)?.dataset;
    let read = |index| {
        let tensor = dataset.sample(index)?.remove(0);
        assert_eq!(tensor.shape(), input);
        tensor.to_vec()
    };
    (0..dataset.count).map(read).collect()
}

#[test]
fn an_array_is_split_into_samples_of_the_inputs_shape() {
    struct Case(
        &'static [usize],
        &'static [usize],
        &'static [&'static [f32]],
    );
    let cases = [
        Case(&[1, 2], &[1, 2], &[&[0.0, 1.0]]),
        Case(&[1, 2], &[2], &[&[0.0, 1.0]]),
        Case(&[1, 2], &[2, 2], &[&[0.0, 1.0], &[2.0, 3.0]]),
        Case(&[1, 2], &[2, 1, 2], &[&[0.0, 1.0], &[2.0, 3.0]]),
        Case(&[2, 1], &[4, 1], &[&[0.0, 1.0], &[2.0, 3.0]]),
    ];
    for Case(input, array, expected) in cases {
        assert_eq!(
            samples(input, array).unwrap(),
            expected,
            "{array:?} for {input:?}"
        );
    }
}

#[test]
fn an_array_that_does_not_fit_is_refused_by_name() {
    let cases: [(&[usize], &[usize], &str); 4] = [
        (&[1, 2], &[2, 3], "its shape is [2, 3]"),
        (&[2, 1], &[3, 1], "its shape is [3, 1]"),
        (&[1, 2], &[0, 2], "it is empty"),
        (&[1, 3, 5, 5], &[2, 5, 5, 3], "channels-last"),
    ];
    for (input, array, cause) in cases {
        let message = samples(input, array).unwrap_err().to_string();
        assert!(
            message.contains("data.npy") && message.contains(cause),
            "{message}"
        );
    }
}
