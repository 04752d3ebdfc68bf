//! The stored format, and the steps that bring an older one up to date.

use super::{Error, Result, Sql, params};

/// Step `n` turns format version `n` into `n + 1`. A released step is never edited.
const MIGRATIONS: [&str; 3] = [
    include_str!("format1.sql"),
    concat!(
        include_str!("format2/ledger.sql"),
        include_str!("format2/journal.sql"),
        include_str!("format2/conversations.sql")
    ),
    concat!(include_str!("format3/journal.sql"), include_str!("format3/ledger.sql"), include_str!("format3/quota.sql")),
];

/// Brings the schema up to date, and returns the store's secret.
pub fn prepare(sql: &mut dyn Sql) -> Result<[u8; 32]> {
    let found = version(sql)?;
    sql.adopt()?;
    if found < MIGRATIONS.len() {
        sql.begin_alone()?;
        // Another process may have got there first.
        let found = version(sql)?;
        for statement in MIGRATIONS[found..].iter().flat_map(|step| statements(step)) {
            sql.execute(&statement, &[])?;
        }
        if found == 0 {
            let mut secret = vec![0; 32];
            getrandom::fill(&mut secret).map_err(Error::of)?;
            sql.execute("INSERT INTO format (version, secret) VALUES (0, $1)", params![secret])?;
        }
        sql.execute("UPDATE format SET version = $1", params![MIGRATIONS.len()])?;
        sql.execute("COMMIT", &[])?;
    }
    let rows = sql.query("SELECT secret FROM format", &[])?;
    rows.first().and_then(|row| row.blob(0)?.try_into().ok()).ok_or_else(|| Error::of("its secret is damaged"))
}

fn version(sql: &mut dyn Sql) -> Result<usize> {
    if !sql.has_table("format")? {
        return Ok(0);
    }
    let found = sql.query("SELECT version FROM format", &[])?.first().map_or(0, |row| row.integer(0));
    usize::try_from(found).ok().filter(|found| *found <= MIGRATIONS.len()).ok_or(Error::Newer(found))
}

/// Comments stand on lines of their own. A checkout may have turned the line ends into CRLF.
fn statements(script: &str) -> Vec<String> {
    let lines: Vec<_> = script.lines().filter(|line| !line.trim_start().starts_with("--")).collect();
    lines.join("\n").split(';').map(str::trim).filter(|statement| !statement.is_empty()).map(str::to_owned).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_crlf_checkout_has_the_same_statements() {
        for script in MIGRATIONS {
            let (unix, windows) = (script.replace('\r', ""), script.replace('\r', "").replace('\n', "\r\n"));
            assert_eq!(statements(&windows), statements(&unix));
        }
    }
}
