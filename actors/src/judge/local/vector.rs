//! Arithmetic on embeddings.

pub fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn length(vector: &[f32]) -> f32 {
    dot(vector, vector).sqrt().max(f32::EPSILON)
}

pub fn unit(vector: Vec<f32>) -> Vec<f32> {
    let length = length(&vector);
    vector.into_iter().map(|value| value / length).collect()
}

/// A vector in one byte a dimension, since there is one for every token.
pub struct Compact {
    steps: Box<[i8]>,
    step: f32,
    /// In steps.
    length: f32,
}

impl Compact {
    pub fn new(vector: &[f32]) -> Self {
        let step = vector.iter().map(|value| value.abs()).fold(f32::EPSILON, f32::max) / f32::from(i8::MAX);
        let steps = vector.iter().map(|value| (value / step).round() as i8).collect();
        Self { steps, step, length: length(vector) / step }
    }

    pub fn values(&self) -> impl Iterator<Item = f32> {
        self.steps.iter().map(|steps| f32::from(*steps) * self.step)
    }

    pub fn cosine(&self, other: &Self) -> f32 {
        let product: i32 = self.steps.iter().zip(&other.steps).map(|(a, b)| i32::from(*a) * i32::from(*b)).sum();
        product as f32 / (self.length * other.length)
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn compact_vectors_keep_their_angle(a in vec(-3.0f32..3.0, 384), b in vec(-0.1f32..0.2, 384)) {
            let cosine = Compact::new(&a).cosine(&Compact::new(&b));
            prop_assert!((cosine - dot(&unit(a), &unit(b))).abs() < 0.01);
        }
    }
}
