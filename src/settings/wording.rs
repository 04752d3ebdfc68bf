//! Puts what serde says about a bad value into words for someone who knows no Rust.

pub fn plain(message: &str) -> String {
    if message.contains("value was too large") {
        return "the number is too large".to_owned();
    }
    let wrong_kind = ["invalid type: ", "invalid value: "].iter().filter_map(|start| message.find(start)).min();
    let (Some(start), Some((_, expected))) = (wrong_kind, message.rsplit_once(", expected ")) else {
        return message.replace("unknown variant `", "unknown choice `");
    };
    let kind = match expected.split(" at line ").next().unwrap_or_default() {
        "f32" | "f64" => "a number, such as 0.5",
        "u8" => "a whole number from 0 to 255",
        "u16" => "a whole number from 0 to 65,535",
        "u32" => "a whole number from 0 to 4,294,967,295, in digits alone",
        "u64" | "usize" => "a whole number from 0 up, in digits alone",
        "i32" | "i64" => "a whole number",
        "any valid TOML value" => "a smaller number",
        "a boolean" => "true or false",
        "a sequence" => "a list, such as [\"a\", \"b\"]",
        kind if kind.contains("string") || kind.starts_with("enum ") => "text in quotes",
        kind if kind == "a map" || kind.starts_with("struct ") => "a table of names and values",
        kind => kind,
    };
    format!("{}expected {kind}", &message[..start])
}
