//! A team's server, as an agent is attached to it.

use anyhow::{Context, anyhow, bail, ensure};
use awc::http::{Method, StatusCode};
use trommel_io::net::Client;
use url::Url;

use crate::agents::redirect::{self, Redirect, path};
use crate::files::variable;
use crate::settings::access::TOKEN_HEADER;
use crate::settings::{DEFAULTS, Loaded};

/// An argument would show the token to every account.
const TOKEN: &str = "TROMMEL_TOKEN";

pub struct Team {
    pub url: Url,
    pub token: Option<String>,
    /// The upstreams that every server has.
    known: Vec<(String, Url)>,
    /// The server's name for the agent's gateway.
    gateway: Option<String>,
}

impl Team {
    /// It has answered, and taken the token.
    pub fn reach(address: &str, gateway: Option<String>, loaded: &Loaded) -> anyhow::Result<Self> {
        let url = redirect::upstream(address, "--server")?;
        ensure!(!url.path().contains("/via/"), "--server takes the server's own address, without /via/");
        let is_plain = |text: &String| text.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        ensure!(gateway.iter().all(is_plain), "--via takes the name of one of the server's upstreams");
        let token = variable(TOKEN).map(|token| token.trim().to_owned());
        ensure!(
            token.iter().all(|it| it.bytes().all(|byte| byte.is_ascii_graphic())),
            "{TOKEN} holds more than a token"
        );
        let defaults = crate::files::parse_toml(DEFAULTS)?;
        let known = defaults["upstreams"].as_object().into_iter().flatten();
        let known = known.filter_map(|(name, url)| Some((name.clone(), url.as_str()?.parse().ok()?))).collect();
        let team = Self { url, token, known, gateway };
        actix::System::new().block_on(team.check(loaded))?;
        Ok(team)
    }

    async fn check(&self, loaded: &Loaded) -> anyhow::Result<()> {
        let base = self.url.as_str().trim_end_matches('/');
        let status_of = async |path: &str, key: Option<&str>| {
            let mut request = Client::new(&loaded.network).own_request(Method::GET, &format!("{base}{path}").parse()?);
            for (name, value) in [(TOKEN_HEADER, self.token.as_deref()), ("x-api-key", key)] {
                if let Some(value) = value {
                    request = request.insert_header((name, value));
                }
            }
            let sent = request.timeout(std::time::Duration::from_secs(15)).send().await;
            anyhow::Ok(sent.map_err(|error| anyhow!("cannot reach {base}: {error}"))?.status())
        };
        match status_of("/admin/api/status", None).await? {
            StatusCode::UNAUTHORIZED if self.token.is_some() => bail!("{base} does not know the token in {TOKEN}"),
            StatusCode::UNAUTHORIZED => bail!("{base} asks for a token; put the one from its admin in {TOKEN}"),
            StatusCode::OK | StatusCode::FORBIDDEN => {}
            status => bail!("{base} does not answer as a trommel does: status {status}"),
        }
        if let Some(name) = &self.gateway {
            // An empty pin takes no key, so the server looks the name up and sends nothing on.
            let is_known = status_of(&format!("/via/{name}~/"), Some("none")).await? != StatusCode::NOT_FOUND;
            ensure!(is_known, "{base} has no upstream named {name}; ask its admin for the name under [upstreams]");
        }
        Ok(())
    }

    /// The upstream's name on the server, and the part of its path that the server does not add itself.
    pub fn route<'a>(&'a self, upstream: &'a Url) -> anyhow::Result<(&'a str, &'a str)> {
        let Some((name, own)) = self.known.iter().find(|(_, own)| own.origin() == upstream.origin()) else {
            let origin = upstream.origin().ascii_serialization();
            let advice = "have its admin add that origin under [upstreams], and give the name with --via";
            let name =
                self.gateway.as_deref().with_context(|| format!("the server has no name for {origin}; {advice}"))?;
            return Ok((name, path(upstream)));
        };
        Ok((name, path(upstream).strip_prefix(path(own)).unwrap_or(path(upstream))))
    }

    /// Leaves out what a script could not send there, and hands over the token.
    pub fn adapt(&self, redirect: &mut Redirect) -> anyhow::Result<()> {
        let own = |url: &Url| self.known.iter().find(|(_, own)| own.origin() == url.origin()).map(|(_, own)| path(own));
        let used = redirect.script.iter().flat_map(|script| &script.used);
        let all = redirect.routes.iter().map(|route| &route.url).chain(used);
        let mut gateways = all.filter(|url| own(url).is_none()).map(|url| url.origin().ascii_serialization());
        // One gateway would get the other's key.
        if let Some(first) = gateways.next()
            && let Some(second) = gateways.find(|other| *other != first)
        {
            bail!("it uses both {first} and {second}, and --via names only one upstream");
        }
        if let Some(script) = &mut redirect.script {
            // A script sends a whole path, of which the server drops only a repeated /v1.
            script.built_in.retain(|url| matches!(own(url), Some("" | "/v1")));
            script.used.retain(|url| matches!(own(url), None | Some("" | "/v1")));
            let hosts = script.used.iter().chain(&script.built_in).filter_map(Url::host_str);
            let hosts = Vec::from_iter(std::collections::BTreeSet::from_iter(hosts)).join(", ");
            redirect.notes.push(format!("only requests for {hosts} go through the server"));
            script.token.clone_from(&self.token);
        }
        let Some(token) = &self.token else { return Ok(()) };
        if let Some(why) = redirect.lacks_token {
            bail!(why);
        }
        let places = redirect.token_places.iter().map(|(key, before)| (key.clone(), format!("{before}{token}").into()));
        redirect.extras.extend(places);
        Ok(())
    }
}
