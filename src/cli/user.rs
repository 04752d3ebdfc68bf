//! `trommel user`.

use anyhow::{Context, ensure};
use comfy_table::Table;
use trommel_core::time::Timestamp;

use super::print;
use crate::report::Window;
use crate::service::people;
use crate::settings::Sources;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Make a token for a person, and print it. It cannot be shown again
    Add {
        /// The person's name, such as a login or an e-mail address. Upper and lower case are the same
        #[arg(value_parser = people::name)]
        name: String,
    },
    /// List the people who have a token
    List,
    /// Take a person's token away, also on running servers. Their conversations stay
    Remove {
        /// The name that `trommel user list` shows
        #[arg(value_parser = people::name)]
        name: String,
    },
}

pub fn run(sources: &Sources, action: Action) -> anyhow::Result<()> {
    let store = sources.load()?.open_store()?;
    match action {
        Action::Add { name } => {
            let taken = || format!("{name:?} has a token already; to replace it, run `trommel user remove` first");
            print(&store.add_user(&name, Timestamp::now())?.with_context(taken)?);
            eprintln!(
                "This is the token of {name}, shown only once. Have their agent send it in the header x-trommel-token."
            );
        }
        Action::List => {
            let (users, window, mut table) = (store.users()?, Window::parse(None, None)?, Table::new());
            table.set_header(["name", "added"]);
            table.add_rows(users.iter().map(|user| [user.name.clone(), window.day(user.created_at)]));
            let nobody = "Nobody has a personal token. `trommel user add NAME` makes one.";
            print(&if users.is_empty() { nobody.to_owned() } else { table.to_string() });
        }
        Action::Remove { name } => {
            ensure!(store.remove_user(&name)?, "{name:?} has no token; `trommel user list` shows who has one");
            print(&format!("The token of {name} is removed. Their conversations stay."));
        }
    }
    Ok(())
}
