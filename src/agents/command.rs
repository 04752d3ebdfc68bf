//! Any other command, such as a script that starts agents. It gets the variables from which agents and vendors'
//! libraries take their base URLs.

use super::{Agent, Launch, PLAIN, redirect};
use crate::files::{self, variable};

pub static AGENT: Agent = Agent { program: "this command", launch: Some(launch), ..PLAIN };

const ANTHROPIC: &str = "https://api.anthropic.com";
/// Variables that mean the same, and where requests go without any of them.
const VENDORS: [(&[&str], &str); 5] = [
    (&["ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE"], ANTHROPIC),
    (&["OPENAI_BASE_URL", "OPENAI_API_BASE"], "https://api.openai.com/v1"),
    (&["DEEPSEEK_BASE_URL"], "https://api.deepseek.com/anthropic"),
    (&["DEEPSEEK_API_BASE"], "https://api.deepseek.com/beta"),
    (&["OPENROUTER_BASE_URL", "OPENROUTER_API_BASE"], "https://openrouter.ai/api/v1"),
];
/// Behind a proxy, Claude Code would otherwise send every tool's definition.
const TOOL_SEARCH: &str = "ENABLE_TOOL_SEARCH";

fn launch(launch: &mut Launch) -> anyhow::Result<()> {
    let saved = files::text(&launch.start.directory.join(".env")).unwrap_or_default();
    let is_saved = |name: &&&str| saved.lines().any(|line| line.contains(**name) && !line.trim().starts_with('#'));
    for (names, default) in VENDORS {
        let exported = names.iter().find_map(|name| variable(name));
        // A variable outranks that file, so the key of the file's gateway would go to the vendor.
        if let Some(name) = names.iter().find(is_saved).filter(|_| exported.is_none()) {
            launch.notes.push(format!(".env sets {name}, so those requests go direct; export it to include them"));
            continue;
        }
        for name in names {
            let own = variable(name).or(exported.clone());
            let upstream = redirect::upstream(own.as_deref().unwrap_or(default), name)?;
            if upstream.host_str() == Some("api.anthropic.com") && variable(TOOL_SEARCH).is_none() {
                launch.set(TOOL_SEARCH, "true");
            }
            // DeepSeek's keys look like a gateway's, so only the variable that holds one says whose it is.
            let is_chosen = own.is_some() || (name.starts_with("DEEPSEEK") && variable("DEEPSEEK_API_KEY").is_some());
            let url = if is_chosen { launch.via(&upstream) } else { launch.via_guess(&upstream) };
            launch.set(name, url);
        }
        // Some libraries add /v1 to this address, and others expect it there. The proxy drops a repeated one.
        if exported.is_none() && default == ANTHROPIC {
            let own = launch.upstreams.iter_mut().filter_map(|(_, own)| own.as_mut()).find(|own| *own == ANTHROPIC);
            own.into_iter().for_each(|own| own.push_str("/v1"));
        }
    }
    Ok(())
}
