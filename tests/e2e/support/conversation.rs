//! One history, in any of the three API formats.

use serde_json::{Value, json};

use super::Message;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Chat,
    Messages,
    Responses,
}

impl Format {
    pub const ALL: [Self; 3] = [Self::Chat, Self::Messages, Self::Responses];

    pub fn path(self) -> &'static str {
        match self {
            Self::Chat => "/v1/chat/completions",
            Self::Messages => "/v1/messages",
            Self::Responses => "/v1/responses",
        }
    }
}

/// A call by the model, and its result.
#[derive(Clone, Debug)]
pub struct Turn {
    pub id: String,
    pub tool: String,
    pub arguments: Value,
    pub output: String,
}

#[derive(Clone, Debug)]
pub struct Conversation {
    pub format: Format,
    pub model: &'static str,
    pub system: String,
    pub task: String,
    pub tools: Vec<&'static str>,
    pub turns: Vec<Turn>,
    pub calls: usize,
}

impl Conversation {
    /// On a model that binds its history, so that nothing is ever forgotten.
    pub fn new(format: Format) -> Self {
        let (system, task) = ("You are a coding agent.".to_owned(), "Mend the build.".to_owned());
        Self {
            format,
            model: "claude-sonnet-5-6",
            system,
            task,
            tools: vec!["bash", "read"],
            turns: Vec::new(),
            calls: 0,
        }
    }

    pub fn call(&mut self, tool: &str, arguments: Value, output: &str) -> &mut Self {
        self.calls += 1;
        self.turns.push(Turn {
            id: format!("call_{}", self.calls),
            tool: tool.into(),
            arguments,
            output: output.into(),
        });
        self
    }

    pub fn shell(&mut self, command: &str, output: &str) -> &mut Self {
        self.call("bash", json!({"command": command}), output)
    }

    pub fn read(&mut self, path: &str, output: &str) -> &mut Self {
        self.call("read", json!({"file_path": path}), output)
    }

    /// The model asks for `lines` (`A-B`, or nothing for all), and its shell echoes that.
    pub fn recall(&mut self, id: &str, lines: &str) -> &mut Self {
        self.shell(&format!("echo trommel:recall {id} {lines}"), &format!("trommel:recall {id} {lines}\n"))
    }

    pub fn request(&self) -> Message {
        Message::post(self.format.path(), self.body().to_string())
    }

    pub fn body(&self) -> Value {
        let schema = json!({"type": "object", "properties": {"command": {"type": "string"}}});
        let tool = |name: &&str| match self.format {
            Format::Chat => json!({"type": "function", "function": {"name": name, "parameters": schema}}),
            Format::Messages => json!({"name": name, "input_schema": schema}),
            Format::Responses => json!({"type": "function", "name": name, "parameters": schema}),
        };
        let mut items = vec![json!({"role": "user", "content": self.task})];
        items.extend(self.turns.iter().flat_map(|turn| self.items(turn)));
        let (model, tools): (_, Vec<_>) = (self.model, self.tools.iter().map(tool).collect());
        match self.format {
            Format::Chat => {
                items.insert(0, json!({"role": "system", "content": self.system}));
                json!({"model": model, "tools": tools, "messages": items})
            }
            Format::Messages => json!({"model": model, "tools": tools, "system": self.system, "messages": items}),
            Format::Responses => json!({"model": model, "tools": tools, "instructions": self.system, "input": items}),
        }
    }

    fn items(&self, Turn { id, tool, arguments, output }: &Turn) -> [Value; 2] {
        match self.format {
            Format::Chat => [
                json!({"role": "assistant", "tool_calls": [
                    {"id": id, "type": "function", "function": {"name": tool, "arguments": arguments.to_string()}},
                ]}),
                json!({"role": "tool", "tool_call_id": id, "content": output}),
            ],
            Format::Messages => [
                json!({"role": "assistant", "content": [{"type": "tool_use", "id": id, "name": tool, "input": arguments}]}),
                json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": id, "content": output}]}),
            ],
            Format::Responses => [
                json!({"type": "function_call", "call_id": id, "name": tool, "arguments": arguments.to_string()}),
                json!({"type": "function_call_output", "call_id": id, "output": output}),
            ],
        }
    }

    /// The results in a forwarded copy of this conversation. It checks that no other byte has changed.
    #[track_caller]
    pub fn results_in(&self, received: &Message) -> Vec<String> {
        let (body, mut expected) = (received.json(), self.clone());
        for (index, turn) in expected.turns.iter_mut().enumerate() {
            let result = match self.format {
                Format::Chat => &body["messages"][2 * index + 3]["content"],
                Format::Messages => &body["messages"][2 * index + 2]["content"][0]["content"],
                Format::Responses => &body["input"][2 * index + 2]["output"],
            };
            turn.output = result.as_str().unwrap().to_owned();
        }
        assert_eq!(received.text(), expected.request().text(), "more than the results has changed");
        expected.turns.into_iter().map(|turn| turn.output).collect()
    }
}
