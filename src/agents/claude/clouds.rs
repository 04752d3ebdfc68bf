//! Where Claude Code sends its requests, by provider.

use std::path::Path;

use anyhow::{Context, bail, ensure};

use crate::agents::redirect::FromShell;
use crate::files;

pub const BASE: &str = "ANTHROPIC_BASE_URL";
const BEDROCK: &str = "ANTHROPIC_BEDROCK_BASE_URL";
const MANTLE: &str = "ANTHROPIC_BEDROCK_MANTLE_BASE_URL";
const VERTEX: &str = "ANTHROPIC_VERTEX_BASE_URL";
/// The variables that redirect Claude Code.
pub const BASES: [&str; 4] = [BASE, BEDROCK, MANTLE, VERTEX];
const NOT_CARRIED: [&str; 4] = [
    "CLAUDE_CODE_USE_FOUNDRY",
    "CLAUDE_CODE_USE_ANTHROPIC_AWS",
    "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD",
    "CLAUDE_CODE_USE_GATEWAY",
];

/// Gives a variable's value as Claude Code sees it.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<String>;

pub fn is_on(get: Variables<'_>, name: &str) -> bool {
    get(name).is_some_and(|value| ["1", "true", "yes", "on"].contains(&value.trim().to_ascii_lowercase().as_str()))
}

/// Each variable that must lead through the proxy, with the address that it stands for without one.
pub fn upstreams(get: Variables<'_>, home: &Path) -> anyhow::Result<Vec<(&'static str, String)>> {
    if let Some(switch) = NOT_CARRIED.into_iter().find(|switch| is_on(get, switch)) {
        bail!("{switch} is set, and trommel does not carry that provider's API");
    }
    let mut upstreams = Vec::new();
    // Claude Code can use both of these at once, and chooses by the model's name.
    for (cloud, base, service, domain) in [
        ("BEDROCK", BEDROCK, "bedrock-runtime", "amazonaws.com"),
        ("MANTLE", MANTLE, "bedrock-mantle", "api.aws/anthropic"),
    ] {
        if !is_on(get, &format!("CLAUDE_CODE_USE_{cloud}")) {
            continue;
        }
        ensure!(
            get("AWS_BEARER_TOKEN_BEDROCK").is_some() || is_on(get, &format!("CLAUDE_CODE_SKIP_{cloud}_AUTH")),
            "Claude Code would sign its requests with your AWS credentials (SigV4), and a signature does not survive a \
             proxy; create a Bedrock API key, and set AWS_BEARER_TOKEN_BEDROCK to it"
        );
        let own = || region(get, home, base).map(|region| format!("https://{service}.{region}.{domain}"));
        upstreams.push((base, get(base).map_or_else(own, Ok)?));
    }
    if is_on(get, "CLAUDE_CODE_USE_VERTEX") {
        // From this host the proxy turns to the one of the region in each request's path, which differs by model.
        upstreams.push((VERTEX, get(VERTEX).unwrap_or("https://aiplatform.googleapis.com/v1".to_owned())));
    }
    if upstreams.is_empty() {
        upstreams.push((BASE, get(BASE).unwrap_or("https://api.anthropic.com".to_owned())));
    }
    Ok(upstreams)
}

/// The keys with which Claude Code calls the address in `base`.
pub fn from_shell(get: Variables<'_>, base: &str) -> FromShell {
    let (login, own) = match base {
        BASE => ("anthropic", Some("CLAUDE_CODE_OAUTH_TOKEN")),
        VERTEX => ("google", None),
        _ => ("bedrock", Some("AWS_BEARER_TOKEN_BEDROCK")),
    };
    let keys = ["ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"].into_iter().chain(own).map(get);
    let mut shell = FromShell::new(get(base).is_some(), keys);
    // A key takes the place of a Claude login, which a gateway with keys of its own must not get.
    shell.login = (base != BASE || shell.headers.is_empty()).then_some(login);
    let custom = get("ANTHROPIC_CUSTOM_HEADERS").unwrap_or_default();
    let custom = custom.lines().filter_map(|line| line.split_once(':'));
    shell.headers.extend(custom.map(|(name, value)| (name.trim().to_owned(), value.to_owned())));
    shell
}

/// The AWS region, if that alone says where requests go. A guess could take them out of it, or past a private endpoint.
fn region(get: Variables<'_>, home: &Path, base: &str) -> anyhow::Result<String> {
    let remedy = format!("set {base} to the address that all requests are to go to");
    let region = get("AWS_REGION").or_else(|| get("AWS_DEFAULT_REGION"));
    let region = region.with_context(|| format!("the AWS region is not known; set AWS_REGION, or {remedy}"))?;
    let is_name = region.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    ensure!(is_name, "AWS_REGION is not the name of a region, such as eu-west-1");
    let second = "ANTHROPIC_SMALL_FAST_MODEL_AWS_REGION";
    ensure!(get(second).is_none_or(|other| other == region), "{second} names a second region; unset it, or {remedy}");
    let endpoint =
        ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"].into_iter().find(|name| get(name).is_some());
    if let Some(name) = endpoint.or(Some("AWS_USE_FIPS_ENDPOINT").filter(|name| is_on(get, name))) {
        bail!("{name} may choose another endpoint than the region's; {remedy}");
    }
    let file = get("AWS_CONFIG_FILE").map_or_else(|| home.join(".aws/config"), Into::into);
    let names_endpoint =
        |line: &str| ["endpoint_url", "use_fips_endpoint"].iter().any(|key| line.trim().starts_with(key));
    ensure!(
        !files::text(&file)?.to_ascii_lowercase().lines().any(names_endpoint),
        "{} may choose another endpoint than the region's; {remedy}",
        file.display()
    );
    Ok(region)
}
