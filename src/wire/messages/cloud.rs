//! The paths at which Bedrock and Vertex serve the Messages API. They name the model, which the body does not.

use crate::wire::format::Purpose;

pub fn read(path: &str) -> Option<(String, Purpose)> {
    let model = model(path)?;
    // Vertex counts tokens at a model of this name, and the real one stands in the body.
    let purpose = if model == "count-tokens" { Purpose::Count } else { Purpose::Generate };
    Some((model, purpose))
}

fn model(path: &str) -> Option<String> {
    let bedrock = || {
        let start = path.strip_suffix("/invoke").or(path.strip_suffix("/invoke-with-response-stream"))?;
        Some(start.split_once("/model/")?.1)
    };
    let vertex = || {
        let start = path.strip_suffix(":rawPredict").or(path.strip_suffix(":streamRawPredict"))?;
        Some(start.split_once("/publishers/anthropic/models/")?.1)
    };
    let (name, _) = url::form_urlencoded::parse(bedrock().or_else(vertex)?.as_bytes()).next()?;
    // An ARN's first five fields are no part of the model's name, and one is the account's number.
    Some(name.strip_prefix("arn:").and_then(|arn| arn.splitn(5, ':').nth(4)).unwrap_or(&name).to_owned())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_model_is_found_however_it_is_spelt(name in "[b-z][a-z0-9.:@/-]{0,40}", is_escaped: bool, noise in "\\PC*") {
            let spell = |name: &str| if is_escaped { url::form_urlencoded::byte_serialize(name.as_bytes()).collect() } else { name.to_owned() };
            for path in [
                format!("/via/aws/model/{}/invoke", spell(&name)),
                format!("/model/{}/invoke-with-response-stream", spell(&format!("arn:aws:bedrock:eu-west-1:123:{name}"))),
                format!("/v1/projects/p/locations/eu/publishers/anthropic/models/{}:streamRawPredict", spell(&name)),
            ] {
                prop_assert_eq!(model(&path), Some(name.clone()));
            }
            prop_assert_eq!(model(&format!("/model/{noise}/converse")), None);
            model(&format!("/model/{noise}/invoke"));
        }
    }
}
