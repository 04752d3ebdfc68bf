//! The store that several replicas share.

use std::collections::HashMap;
use std::net::IpAddr;
use std::time::Duration;

use postgres::config::{Host, SslMode};
use postgres::types::{ToSql, Type};
use postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::sql::{Row, Sql, Value};
use super::{Error, Result, WAIT_LIMIT, params};
use crate::net::{Network, unverified_tls};

/// How long a server that has gone silent can hold a request up.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(3);
/// Far above what any of a request's statements takes, and enough for the admin page's sums.
const STATEMENT_LIMIT: Duration = Duration::from_secs(30);
const PREPARED_STATEMENTS: usize = 128;

pub struct Server {
    config: Config,
    tls: MakeRustlsConnect,
}

impl Server {
    pub fn at(url: &str, network: &Network) -> Result<Self> {
        // The driver knows neither mode by name, and under `require` it checks what both ask for.
        let url = url.replace("sslmode=verify-full", "sslmode=require").replace("sslmode=verify-ca", "sslmode=require");
        let mut config: Config = url.parse().map_err(|_| Error::of("store.url is not a valid postgres:// address"))?;
        config
            .connect_timeout(NETWORK_TIMEOUT)
            .tcp_user_timeout(NETWORK_TIMEOUT)
            .keepalives_idle(NETWORK_TIMEOUT)
            .application_name("trommel");
        // The driver's own default lets anyone on the way read the password and the originals.
        if !url.contains("sslmode") && !config.get_hosts().iter().all(is_this_machine) {
            config.ssl_mode(SslMode::Require);
        }
        let tls = match config.get_ssl_mode() {
            // A server's self-signed certificate is better than plain text.
            SslMode::Prefer | SslMode::Disable => unverified_tls().map_err(Error::of)?,
            _ => network.tls().map_err(Error::of)?.as_ref().clone(),
        };
        Ok(Self { config, tls: MakeRustlsConnect::new(tls) })
    }

    pub fn connect(&self) -> Result<Box<dyn Sql>> {
        let mut client = self.config.connect(self.tls.clone())?;
        let (lock, statement) = (WAIT_LIMIT.as_millis(), STATEMENT_LIMIT.as_millis());
        client.batch_execute(&format!("SET lock_timeout = {lock}; SET statement_timeout = {statement}"))?;
        Ok(Box::new(Connection { client, prepared: HashMap::new() }))
    }
}

fn is_this_machine(host: &Host) -> bool {
    match host {
        Host::Tcp(name) => name == "localhost" || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback()),
        #[cfg(unix)]
        Host::Unix(_) => true,
    }
}

struct Connection {
    client: Client,
    prepared: HashMap<String, Statement>,
}

impl Connection {
    fn prepare(&mut self, text: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(text) {
            return Ok(statement.clone());
        }
        if self.prepared.len() >= PREPARED_STATEMENTS {
            self.prepared.clear();
        }
        let statement = self.client.prepare(text)?;
        self.prepared.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl Sql for Connection {
    fn execute(&mut self, statement: &str, parameters: &[Value]) -> Result<u64> {
        let statement = self.prepare(statement)?;
        Ok(self.client.execute(&statement, &bind(&statement, parameters))?)
    }

    fn query(&mut self, statement: &str, parameters: &[Value]) -> Result<Vec<Row>> {
        let statement = self.prepare(statement)?;
        let rows = self.client.query(&statement, &bind(&statement, parameters))?;
        rows.iter().map(|row| (0..row.len()).map(|column| value(row, column)).collect::<Result<_>>().map(Row)).collect()
    }

    fn begin(&mut self) -> Result<()> {
        Ok(self.client.batch_execute("BEGIN")?)
    }

    fn begin_alone(&mut self) -> Result<()> {
        self.client.batch_execute("BEGIN; SET LOCAL lock_timeout = 0; SET LOCAL statement_timeout = 0")?;
        Ok(self.client.batch_execute("SELECT pg_advisory_xact_lock(8750)")?)
    }

    fn has_table(&mut self, name: &str) -> Result<bool> {
        let statement = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = CAST($1 AS TEXT)";
        Ok(!self.query(statement, params![name])?.is_empty())
    }
}

fn bind<'a>(statement: &Statement, parameters: &'a [Value]) -> Vec<&'a (dyn ToSql + Sync)> {
    let bind = |(value, kind): (&'a Value, &Type)| -> &'a (dyn ToSql + Sync) {
        match (value, kind) {
            (Value::Integer(number), _) => number,
            (Value::Real(number), _) => number,
            (Value::Text(text), _) => text,
            (Value::Blob(bytes), _) => bytes,
            (Value::Null, &Type::INT8) => &None::<i64>,
            (Value::Null, &Type::FLOAT8) => &None::<f64>,
            (Value::Null, &Type::BYTEA) => &None::<&[u8]>,
            (Value::Null, _) => &None::<&str>,
        }
    };
    parameters.iter().zip(statement.params()).map(bind).collect()
}

fn value(row: &postgres::Row, column: usize) -> Result<Value> {
    Ok(match *row.columns()[column].type_() {
        Type::INT4 => row.try_get::<_, Option<i32>>(column)?.map(i64::from).into(),
        Type::INT8 => row.try_get::<_, Option<i64>>(column)?.into(),
        Type::FLOAT8 => row.try_get::<_, Option<f64>>(column)?.into(),
        Type::BYTEA => row.try_get::<_, Option<Vec<u8>>>(column)?.into(),
        _ => row.try_get::<_, Option<&str>>(column)?.into(),
    })
}

impl From<postgres::Error> for Error {
    fn from(error: postgres::Error) -> Self {
        match (error.as_db_error(), std::error::Error::source(&error)) {
            (Some(refusal), _) if !error.is_closed() && refusal.severity() == "ERROR" => Self::of(refusal.message()),
            (Some(refusal), _) => Self::Disconnected(refusal.message().to_owned()),
            (None, Some(cause)) => Self::Disconnected(format!("{error}: {cause}")),
            (None, None) => Self::Disconnected(error.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn another_machine_is_verified_unless_the_address_says_otherwise() {
        let settings = crate::net::Settings::default();
        let mode = |url| Server::at(url, &Network::new(&settings).unwrap()).unwrap().config.get_ssl_mode();
        let urls = ["postgres://db.test/a", "postgres://db.test/a?sslmode=disable", "postgres://127.0.0.1/a"];
        assert_eq!(urls.map(mode), [SslMode::Require, SslMode::Disable, SslMode::Prefer]);
    }
}
