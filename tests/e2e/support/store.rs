//! A store that outlives its processes: a SQLite file or a PostgreSQL server.

use tempfile::TempDir;

use super::postgres::Postgres;
use super::{Proxy, Setup};

pub enum Store {
    File(TempDir),
    Server(Postgres),
}

impl Store {
    pub fn setup(&self) -> Setup {
        self.serving(Setup::new())
    }

    pub fn as_shipped(&self) -> Setup {
        self.serving(Setup::as_shipped())
    }

    fn serving(&self, mut setup: Setup) -> Setup {
        match self {
            Self::File(folder) => {
                setup.data_dir = folder.path().to_owned();
                setup
            }
            Self::Server(server) => setup.env("TROMMEL_STORE__URL", server.url()),
        }
    }

    /// Two replicas that start at once, and would not decide alike.
    pub fn pair(&self) -> [Proxy; 2] {
        let start = |keep| self.setup().env("TROMMEL_ADMISSION__KEEP_BYTES", keep).start();
        std::thread::scope(|scope| {
            [600, 1500].map(|keep| scope.spawn(move || start(keep))).map(|it| it.join().unwrap())
        })
    }

    pub fn execute(&self, statement: &str) {
        match self {
            Self::File(_) => self.setup().database().execute_batch(statement).unwrap(),
            Self::Server(server) => drop(server.sql(statement)),
        }
    }

    /// Whether the statement fails for lack of a column's value.
    pub fn refuses(&self, insert: &str) -> bool {
        match self {
            Self::File(_) => {
                self.setup().database().execute_batch(insert).is_err_and(|it| it.to_string().contains("values"))
            }
            Self::Server(server) => {
                let attempt = format!(
                    "DO $$ BEGIN {insert}; EXCEPTION WHEN not_null_violation THEN CREATE TEMP TABLE refused (); END $$"
                );
                server.sql(&format!("{attempt}; SELECT TO_REGCLASS('refused')")) == "refused"
            }
        }
    }

    pub fn number(&self, query: &str) -> i64 {
        match self {
            Self::File(_) => self.setup().database().query_row(query, [], |row| row.get(0)).unwrap(),
            Self::Server(server) => server.sql(query).parse().unwrap(),
        }
    }
}

/// Makes two tests of each function that takes a `&Store`.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {
        mod sqlite {
            $(#[test]
            fn $test() {
                super::$test(&super::Store::File(tempfile::TempDir::new().unwrap()));
            })*
        }

        mod postgres {
            $(#[test]
            fn $test() {
                if let Some(server) = $crate::support::postgres::Postgres::start() {
                    super::$test(&super::Store::Server(server));
                }
            })*
        }
    };
}
pub(crate) use on_both;
