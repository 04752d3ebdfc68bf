//! The ledger by conversation: the list, one conversation's rows, and deleting them.

use std::cell::LazyCell;
use std::time::Duration;

use serde::Deserialize;
use trommel_core::time::Timestamp;

use super::columns::{self, Columns, columns};
use super::rows::{RequestRow, RewriteSummary};
use super::sums::ConversationSums;
use super::{Reader, Result, Store, Value, params};

const LISTED: u32 = 200;
const LISTED_IN_CONVERSATION: usize = 5000;
/// The rows of [`ListedConversation`].
pub(super) const CONVERSATIONS: &str = "FROM conversation_totals LEFT JOIN (
        SELECT id, family, role, harness, project, user_name, experiment_group, first_words FROM conversations
    ) AS identities ON id = conversation
    WHERE requests > 0";

/// Which conversations to list.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Listing {
    /// Words that must all occur, in any order and letter case.
    pub search: String,
    /// These two must match whole. An empty one asks for the conversations that name none.
    pub project: Option<String>,
    pub user: Option<String>,
    /// Leaves out those whose last request is older than this.
    pub hours: Option<u32>,
    pub sort: Sort,
    pub offset: u32,
    /// At most 200, which is also the default.
    pub limit: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sort {
    #[default]
    Recent,
    Cost,
    Saved,
    Misses,
}

columns! {
    /// Format 1 did not record whose a conversation is.
    pub struct ListedConversation {
        pub conversation: String,
        pub family: Option<String>,
        pub role: Option<String>,
        pub harness: Option<String>,
        pub project: Option<String>,
        #[serde(rename = "user")]
        pub user_name: Option<String>,
        pub experiment_group: Option<String>,
        pub first_words: Option<String>,
        #[serde(flatten)]
        pub totals: ConversationSums,
    }
}

impl Listing {
    /// The page of `all` that is asked for. SQLite knows the letter case of ASCII alone, so this is not done in SQL.
    pub fn page(&self, mut all: Vec<ListedConversation>) -> Vec<ListedConversation> {
        let since = self.hours.map(|hours| Timestamp::now().minus(Duration::from_hours(hours.into())));
        let search = self.search.to_lowercase();
        let is = |wanted: &Option<String>, own: &Option<String>| {
            wanted.as_deref().is_none_or(|wanted| wanted == own.as_deref().unwrap_or_default())
        };
        all.retain(|own| {
            let text = LazyCell::new(|| own.searched_text());
            is(&self.project, &own.project)
                && is(&self.user, &own.user_name)
                && since.is_none_or(|since| own.totals.last_at.0 >= since)
                && search.split_whitespace().all(|word| text.contains(word))
        });
        let rank = |ListedConversation { totals, .. }: &ListedConversation| match self.sort {
            Sort::Recent => totals.last_at.0.0 as f64,
            Sort::Cost => totals.sums.cost.unwrap_or_default().0,
            Sort::Saved => totals.sums.saved.unwrap_or_default().0,
            Sort::Misses => totals.sums.split.miss_cost.unwrap_or_default().0,
        };
        all.sort_by(|a, b| rank(b).total_cmp(&rank(a)).then_with(|| a.conversation.cmp(&b.conversation)));
        all.into_iter().skip(self.offset as usize).take(self.limit.unwrap_or(LISTED).min(LISTED) as usize).collect()
    }
}

impl ListedConversation {
    fn searched_text(&self) -> String {
        let known = [&self.harness, &self.project, &self.user_name, &self.first_words].into_iter().flatten();
        let all = known.chain([&self.conversation, &self.totals.session, &self.totals.model]);
        Vec::from_iter(all.map(String::as_str)).join(" ").to_lowercase()
    }
}

impl Store {
    pub fn conversations(&self, listing: &Listing) -> Result<Vec<ListedConversation>> {
        Ok(listing.page(self.all_conversations()?))
    }

    /// The latest first.
    pub fn all_conversations(&self) -> Result<Vec<ListedConversation>> {
        let rest = format!("{CONVERSATIONS} AND ($1 = '' OR user_name = $1) ORDER BY last_at DESC");
        self.select(&rest, params![self.viewer()])
    }

    /// `None` if the ledger has no request of it.
    pub fn conversation(&self, id: &str) -> Result<Option<ListedConversation>> {
        let rest = format!("{CONVERSATIONS} AND conversation = $1 AND ($2 = '' OR user_name = $2)");
        Ok(self.select(&rest, params![id, self.viewer()])?.pop())
    }

    /// An agent's session with its subagents and side calls, the latest first.
    pub fn conversations_of_session(&self, session: &str) -> Result<Vec<ListedConversation>> {
        self.select(&format!("{CONVERSATIONS} AND session = $1 ORDER BY last_at DESC"), params![session])
    }

    /// The ledger's id for a conversation that may be named by its agent's id.
    pub fn ledger_id(&self, id: &str) -> Result<String> {
        let all = if id.is_empty() { Vec::new() } else { self.conversations_of_session(id)? };
        let is_visible =
            |own: &ListedConversation| self.person.is_none() || own.user_name.as_deref() == self.person.as_deref();
        let found = all.into_iter().filter(is_visible).min_by_key(|own| own.role.as_deref() != Some("main"));
        Ok(found.map_or_else(|| id.to_owned(), |own| own.conversation))
    }

    /// The last request of each conversation that has forgotten something, if that came after `since`. The largest are first.
    pub fn forgetful(&self, since: Timestamp) -> Result<Vec<RequestRow>> {
        let rest = "FROM requests AS latest WHERE at >= $1 AND kind = 'agent' AND role = 'main'
            AND at = (SELECT MAX(at) FROM requests WHERE conversation = latest.conversation AND kind = 'agent' AND role = 'main')
            AND conversation IN (SELECT conversation FROM requests WHERE batches > 0)
            ORDER BY tokens_before DESC";
        self.select(rest, params![since])
    }

    pub fn requests_of(&self, conversation: &str) -> Result<Vec<RequestRow>> {
        self.rows_of("requests", conversation)
    }

    pub fn rewrites_of(&self, conversation: &str) -> Result<Vec<RewriteSummary>> {
        self.rows_of("rewrites", conversation)
    }

    /// A rewrite's original, if the archive has it, and what was sent.
    pub fn rewrite(&self, id: &str) -> Result<Option<(Option<String>, Option<String>)>> {
        let statement = "SELECT original, sent, conversation FROM rewrites WHERE id = $1";
        match self.read(|sql| sql.query(statement, params![id]))?.pop() {
            Some(row) if self.may_see(row.text(2))? => {
                let reader = self.person.as_deref().map_or(Reader::Admin, |person| Reader::Person(Some(person)));
                Ok(Some((self.original(row.text(0), reader)?, row.blob(1).map(super::decompress).transpose()?)))
            }
            _ => Ok(None),
        }
    }

    /// Deletes a conversation's rows, and the originals that no other conversation has. A main one takes its subagents
    /// and side calls along, which quote it. The journal stays, so that a resumed history goes out as it did, and so do
    /// the totals by time, since the money was spent.
    pub fn delete_conversation(&self, id: &str) -> Result<bool> {
        if !self.may_see(id)? {
            return Ok(false);
        }
        let originals = "DELETE FROM archive WHERE id IN (
                SELECT original FROM rewrites WHERE conversation = $1
                UNION SELECT original FROM archive_holders WHERE conversation = $1
            )
            AND NOT EXISTS (SELECT 1 FROM rewrites WHERE original = archive.id AND conversation <> $1)
            AND NOT EXISTS (SELECT 1 FROM archive_holders WHERE original = archive.id AND conversation <> $1)";
        let helpers = "SELECT helper.id FROM conversations AS main JOIN conversations AS helper USING (family)
            WHERE main.id = $1 AND main.role = 'main' AND helper.role <> 'main'";
        // Its id and its group stay, for the case that it goes on.
        let blank = "UPDATE conversations SET first_words = NULL, project = NULL, deleted_at = $2 WHERE id = $1";
        let was_known = self.write(|sql| {
            let (helpers, mut deleted) = (sql.query(helpers, params![id])?, 0);
            for id in helpers.iter().map(|row| row.text(0)).chain([id]) {
                deleted += sql.execute(originals, params![id])?;
                for table in ["requests", "savings", "rewrites", "judgments", "conversation_totals", "archive_holders"]
                {
                    deleted += sql.execute(&format!("DELETE FROM {table} WHERE conversation = $1"), params![id])?;
                }
                sql.execute(blank, params![id, Timestamp::now()])?;
            }
            Ok(deleted > 0)
        })?;
        self.read(|sql| sql.erase_deleted())?;
        Ok(was_known)
    }

    fn rows_of<T: Columns>(&self, table: &str, conversation: &str) -> Result<Vec<T>> {
        if !self.may_see(conversation)? {
            return Ok(Vec::new());
        }
        let rest = format!("FROM {table} WHERE conversation = $1 ORDER BY at LIMIT {LISTED_IN_CONVERSATION}");
        self.select(&rest, params![conversation])
    }

    pub(super) fn select<T: Columns>(&self, rest: &str, parameters: &[Value]) -> Result<Vec<T>> {
        let statement = format!("SELECT {} {rest}", columns::list::<T>());
        Ok(self.read(|sql| sql.query(&statement, parameters))?.into_iter().map(columns::read).collect())
    }
}
