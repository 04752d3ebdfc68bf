//! Tool definitions as long as a real agent's, in any of the three API formats.

use serde_json::{Value, json};

use super::{Conversation, Format, Message};

pub fn description(tool: &str) -> String {
    format!("Does what {tool} does. {}", "Mind the \"rules\" of its use, s'il vous plaît.\n".repeat(60))
}

/// One of its parameters has the name of a keyword.
pub fn schema() -> Value {
    json!({
        "type": "object",
        "title": "Arguments",
        "properties": {
            "description": {"type": "string", "description": "Says why. ".repeat(20)},
            "stops": {"type": "array", "items": {"enum": ["title", "end"], "description": "Where to stop."}},
            "delay": {"type": "number", "minimum": 60, "default": 90, "examples": [120]},
        },
        "required": ["description"],
        "additionalProperties": false,
    })
}

/// Where a tool has its name and its description.
pub fn fields(tool: &mut Value) -> &mut Value {
    if tool.get("function").is_some() { &mut tool["function"] } else { tool }
}

impl Format {
    pub fn schema_key(self) -> &'static str {
        if self == Self::Messages { "input_schema" } else { "parameters" }
    }

    pub fn post(self, body: &Value) -> Message {
        Message::post(self.path(), body.to_string())
    }
}

impl Conversation {
    /// Its body, in which each tool has a long definition.
    pub fn described(&self) -> Value {
        let mut body = self.body();
        for (tool, name) in body["tools"].as_array_mut().unwrap().iter_mut().zip(&self.tools) {
            let fields = fields(tool);
            fields["description"] = description(name).into();
            fields[self.format.schema_key()] = schema();
        }
        body
    }
}
