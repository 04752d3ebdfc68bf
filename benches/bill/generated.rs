//! A workload that needs no recording. Each figure here is a rounded statistic of the recorded conversations that
//! `docs/figures.md` describes. None was chosen for its effect on the result.

use fastrand::Rng;
use serde_json::{Value, json};

use crate::provider::{Tokens, lifetime};
use crate::script::{bytes, filler, text};
use crate::workload::{Call, Calls, Conversation, Request, SEED};

/// The values of a distribution at the ranks in `RANKS`. Between them it is taken to be geometric.
struct Spread([f64; 9]);

const RANKS: [f64; 9] = [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 0.97, 0.99, 1.0];
/// Seconds from one request to the next.
const TOOL_WAIT: Spread = Spread([1.0, 3.5, 4.9, 6.7, 10.0, 31.0, 110.0, 300.0, 3500.0]);
const PERSON_WAIT: Spread = Spread([4.0, 27.0, 74.0, 140.0, 280.0, 1000.0, 4200.0, 23e3, 94e3]);
/// Tokens: of a reply, of the person's message, and of each tool's results in one step.
const REPLY: Spread = Spread([6.0, 140.0, 180.0, 230.0, 360.0, 860.0, 1900.0, 3600.0, 8300.0]);
const MESSAGE: Spread = Spread([1.0, 1.0, 1.0, 1.0, 47.0, 1100.0, 2700.0, 5400.0, 21e3]);
const TOOLS: [(&str, Spread); 4] = [
    ("Bash", Spread([1.0, 1.0, 57.0, 180.0, 410.0, 1300.0, 3800.0, 8500.0, 20e3])),
    ("Read", Spread([1.0, 270.0, 510.0, 850.0, 1500.0, 5400.0, 16e3, 27e3, 57e3])),
    ("Grep", Spread([1.0, 1.0, 73.0, 240.0, 680.0, 2000.0, 4600.0, 6800.0, 18e3])),
    ("Edit", Spread([1.0, 1.0, 41.0, 57.0, 150.0, 400.0, 840.0, 1700.0, 3300.0])),
];
/// The share of the shell's output that comes from running tests.
const TEST_LOGS: f64 = 0.2;
const LONG_CACHES: f64 = 0.69;
/// How often a living cache is missed, after a wait for the person and for a tool.
const LOST: [f64; 2] = [0.1, 0.007];
/// How often a conversation's first request, and one after a lapse, finds the prefix cached by another conversation.
const SHARED: [f64; 2] = [0.63, 0.23];
/// Most conversations have a window at which the agent compacts by itself: where, and what that adds to the first prompt.
const SMALL_WINDOWS: f64 = 0.78;
const OWN_COMPACTION: [u64; 2] = [160_000, 11_000];
/// The bytes of each definition in Claude Code 2.1, as those of its description and of its parameters.
const DEFINITIONS: [(&str, i64, i64); 13] = [
    ("Agent", 3200, 2200),
    ("Bash", 2100, 1900),
    ("Edit", 400, 600),
    ("Glob", 200, 600),
    ("Grep", 500, 2900),
    ("ListAgents", 1400, 500),
    ("Read", 900, 1100),
    ("ReportFindings", 600, 2000),
    ("ScheduleWakeup", 3400, 1300),
    ("Skill", 1400, 400),
    ("ToolSearch", 1000, 500),
    ("Workflow", 3600, 2200),
    ("Write", 200, 400),
];
const PARAMETER_BYTES: i64 = 300;
const SYSTEM_BYTES: i64 = 7200;

struct Role {
    share: f64,
    requests: Spread,
    first_prompt: Spread,
    shared_prefix: u64,
    /// The shares of steps that wait for each of `TOOLS`. The rest wait for the person. Other tools count as `Edit`.
    tools: [f64; 4],
    /// How much larger its results are than those in `TOOLS`.
    appetite: f64,
    ends_in_call: f64,
}

const MAIN: Role = Role {
    share: 0.64,
    requests: Spread([1.0, 7.0, 20.0, 40.0, 71.0, 160.0, 230.0, 270.0, 610.0]),
    first_prompt: Spread([19e3, 26e3, 35e3, 42e3, 43e3, 63e3, 80e3, 110e3, 150e3]),
    shared_prefix: 25_000,
    tools: [0.33, 0.19, 0.1, 0.31],
    appetite: 1.0,
    ends_in_call: 0.12,
};
const SUBAGENT: Role = Role {
    share: 1.0 - MAIN.share,
    requests: Spread([1.0, 3.0, 7.0, 10.0, 14.0, 23.0, 45.0, 57.0, 66.0]),
    first_prompt: Spread([9600.0, 18e3, 23e3, 28e3, 30e3, 33e3, 34e3, 35e3, 37e3]),
    shared_prefix: 11_000,
    tools: [0.43, 0.32, 0.1, 0.15],
    appetite: 2.9,
    ends_in_call: 0.0,
};

impl Spread {
    fn at(&self, rank: f64) -> f64 {
        let upper = RANKS.partition_point(|own| *own <= rank).min(RANKS.len() - 1);
        let (low, high) = (self.0[upper - 1], self.0[upper]);
        low * (high / low).powf((rank - RANKS[upper - 1]) / (RANKS[upper] - RANKS[upper - 1]))
    }
}

/// Their lengths are spread evenly over the ranks, and all else is drawn.
pub fn conversations(count: usize) -> Vec<Conversation> {
    let (mut random, mut all) = (Rng::with_seed(SEED), Vec::new());
    for (role, is_subagent) in [(MAIN, false), (SUBAGENT, true)] {
        let count = (count as f64 * role.share).round();
        for number in 0..count as usize {
            let requests = requests(&role, role.requests.at((number as f64 + 0.5) / count), &mut random);
            all.push(Conversation {
                number: all.len(),
                repository: "generated".to_owned(),
                is_recent: false,
                is_subagent,
                ends_in_call: random.f64() < role.ends_in_call,
                requests,
            });
        }
    }
    all
}

fn requests(role: &Role, count: f64, random: &mut Rng) -> Vec<Request> {
    let (is_long, is_window_small) = (random.f64() < LONG_CACHES, random.f64() < SMALL_WINDOWS);
    let first = role.first_prompt.at(random.f64()) as u64;
    let prefix = role.shared_prefix.min(first);
    let mut read = if random.f64() < SHARED[0] { prefix } else { 0 };
    let (mut seconds, mut size, mut tool, mut is_compacted) = (0.0, first, None, false);
    let request = |_| {
        let output = REPLY.at(random.f64()) as u64;
        let (written, long_written) = if is_long { (0, size - read) } else { (size - read, 0) };
        let request = Request {
            seconds,
            tokens: Tokens { new: 0, written, long_written, read, output },
            tool: tool.take(),
            is_compacted,
            change: None,
        };

        let mut chance = random.f64();
        let called = role.tools.iter().position(|share| {
            chance -= share;
            chance < 0.0
        });
        let called = called.map(|at| &TOOLS[at]);
        let wait = called.map_or(PERSON_WAIT, |_| TOOL_WAIT).at(random.f64());
        let added = called.map_or(&MESSAGE, |(_, results)| results).at(random.f64()) * role.appetite;
        let is_missed = wait > lifetime(is_long) as f64 || random.f64() < LOST[usize::from(called.is_some())];
        read = if is_missed { prefix * u64::from(random.f64() < SHARED[1]) } else { size };
        (seconds, size, tool) = (seconds + wait, size + output + added as u64, called.map(|it| it.0.to_owned()));
        is_compacted = is_window_small && size > OWN_COMPACTION[0];
        if is_compacted {
            (size, read) = (first + OWN_COMPACTION[1], prefix);
        }
        request
    };
    (0..count.round() as usize).map(request).collect()
}

/// Outputs of each tool in all sizes. No two share a line, so the proxy finds no repeats.
pub fn calls() -> Calls {
    const EACH: usize = 400;
    let mut random = Rng::with_seed(SEED);
    let mut call = |tool: &str, results: &Spread, number: usize| {
        let size = bytes(results.at((number as f64 + 0.5) / EACH as f64) as u64) as usize;
        let is_test = random.f64() < TEST_LOGS;
        let (input, mut output) = match tool {
            "Bash" if is_test => (json!({"command": "pytest -v"}), "===== test session starts =====\n".to_owned()),
            "Bash" => (json!({"command": format!("git show HEAD~{number}")}), String::new()),
            "Grep" => (json!({"pattern": format!("weigh_{number}")}), String::new()),
            _ => (json!({"file_path": format!("/shop/{tool}_{number}.py")}), String::new()),
        };
        let mut lines = 0;
        while output.len() < size {
            lines += 1;
            let mut word = || (0..random.usize(3..10)).map(|_| random.lowercase()).collect::<String>();
            let code = format!("{} = weigh_{number}({}, {})", word(), word(), word());
            output += &match tool {
                "Bash" if is_test => format!("tests/test_{number}.py::test_{}_{} PASSED\n", word(), word()),
                "Bash" => format!("+    {code}\n"),
                "Grep" => format!("{}.py:{lines}:    {code}\n", word()),
                _ => format!("{lines}\t    {code}\n"),
            };
        }
        if tool == "Bash" && is_test {
            output += &format!("===== {lines} passed in 1.00s =====\n");
        }
        Call::new(input, output)
    };
    let all =
        |(tool, results): &(&str, Spread)| ((*tool).into(), (0..EACH).map(|at| call(tool, results, at)).collect());
    TOOLS.iter().map(all).collect()
}

/// A first request's tools and system text. It lists no skills.
pub fn opening() -> Value {
    let tool = |(name, description, parameters): (&str, i64, i64)| {
        let parameter = |at| {
            let key = if name == "Bash" && at == 0 { "command".to_owned() } else { format!("option_{at}") };
            (key, json!({"type": "string", "description": filler("It sets this.", PARAMETER_BYTES - 45)}))
        };
        let properties: serde_json::Map<_, _> = (0..parameters / PARAMETER_BYTES).map(parameter).collect();
        let description = filler("This sentence says what the tool is for, and the rest how to use it.", description);
        json!({"name": name, "description": description, "input_schema": {"type": "object", "properties": properties}})
    };
    let mut rules = text(filler("How to work:", SYSTEM_BYTES));
    rules["cache_control"] = json!({"type": "ephemeral"});
    json!({"tools": DEFINITIONS.map(tool), "system": [rules]})
}
