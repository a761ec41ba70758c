//! The SQLite file, and the statements on its spans.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OptionalExtension, Params, Row, params};

use crate::profile::{Episode, Finding, Profile, file};

pub const FILE_NAME: &str = "history.db";
const VERSION: i64 = 2;
/// The write-ahead log is moved into the database at this size.
pub const LOG_BYTES: u64 = 1 << 20;

#[derive(Debug)]
pub enum Error {
    Damaged(String),
    Newer(i64),
    /// A statement does not fit the database, which is checked again before the next.
    Refused(String),
    /// A full disk, say. The database is sound, and a later try may work.
    Unavailable(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl From<rusqlite::Error> for Error {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
                Error::Damaged(error.to_string())
            }
            None
            | Some(ErrorCode::Unknown | ErrorCode::ConstraintViolation | ErrorCode::TypeMismatch) => {
                Error::Refused(error.to_string())
            }
            _ => Error::Unavailable(error.to_string()),
        }
    }
}

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Error::Damaged(how) | Error::Refused(how) | Error::Unavailable(how) => {
                out.write_str(how)
            }
            Error::Newer(version) => write!(
                out,
                "it is from a newer kprof (version {version}, and this one reads {VERSION}); \
                 upgrade kprof, or give another --data-dir"
            ),
        }
    }
}

impl std::error::Error for Error {}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Span {
    pub id: i64,
    pub level: usize,
    pub start_unix_ns: u64,
    pub end_unix_ns: u64,
    pub recorded_ns: u64,
}

const SELECT_SPANS: &str = "SELECT id, level, start_unix_ns, end_unix_ns, recorded_ns FROM spans";

impl Span {
    /// A step of the clock inside it stretches its ends, but no span holds much over an hour.
    pub fn length_ns(&self) -> u64 {
        self.end_unix_ns.saturating_sub(self.start_unix_ns).min(3_900_000_000_000)
    }

    fn from_row(row: &Row) -> rusqlite::Result<Span> {
        Ok(Span {
            id: row.get(0)?,
            level: unsigned(row.get(1)?) as usize,
            start_unix_ns: unsigned(row.get(2)?),
            end_unix_ns: unsigned(row.get(3)?),
            recorded_ns: unsigned(row.get(4)?),
        })
    }
}

pub fn signed(value: u64) -> i64 {
    value.try_into().unwrap_or(i64::MAX)
}

fn unsigned(value: i64) -> u64 {
    value.try_into().unwrap_or(0)
}

pub struct Database(pub(super) Connection);

impl Database {
    pub fn open(directory: &Path) -> Result<Database> {
        let path = directory.join(FILE_NAME);
        super::privacy::close_to_others(directory, FILE_NAME);
        // SQLite takes an unknown version for writing as an order to only read.
        let mut header = [0; 19];
        if fs::File::open(&path).and_then(|mut file| file.read_exact(&mut header)).is_ok()
            && header[18] > 2
        {
            return Err(Error::Damaged("its header is damaged".into()));
        }
        match Self::connect(&path, "NORMAL") {
            // Sharing needs an index file, for which a full disk has no room.
            Err(Error::Unavailable(_)) => Self::connect(&path, "EXCLUSIVE"),
            Err(Error::Refused(how)) => Err(Error::Damaged(how)),
            opened => opened,
        }
    }

    fn connect(path: &Path, locking: &str) -> Result<Database> {
        let connection = Connection::open(path)?;
        // A database that turns out to be damaged must be left as it was found.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.pragma_update(None, "locking_mode", locking)?;
        connection.pragma_update(None, "cache_size", -512)?;
        let database = Database(connection);
        let is_new = database.check()?;
        // Setting this writes, and a full disk must not keep existing history from being read.
        if is_new {
            database.0.pragma_update(None, "auto_vacuum", "INCREMENTAL")?;
        }
        // Syncing only at checkpoints survives any crash of the process, and keeps kprof from
        // forcing a journal commit on its neighbours in every window.
        database.0.execute_batch(&format!(
            "PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = {}; PRAGMA journal_size_limit = {LOG_BYTES};",
            LOG_BYTES / 4096
        ))?;
        if is_new {
            database.0.execute_batch(concat!("BEGIN;", include_str!("schema.sql"), "COMMIT;"))?;
        }
        if database.number("PRAGMA user_version", [])? == 1 {
            database.migrate()?;
        }
        Ok(database)
    }

    /// From version 1, whole or not at all. Its profile files stay as they are.
    fn migrate(&self) -> Result<()> {
        let transaction = self.0.unchecked_transaction()?;
        self.0.execute_batch(include_str!("to_version_2.sql"))?;
        let rows = self
            .0
            .prepare("SELECT rowid FROM episodes")?
            .query_map([], |row| row.get(0))?
            .collect::<rusqlite::Result<Vec<i64>>>()?;
        for row in rows {
            let packed: Vec<u8> =
                self.0.query_row("SELECT findings FROM episodes WHERE rowid = ?", [row], |it| {
                    it.get(0)
                })?;
            let json = zstd::bulk::decompress(&packed, 1 << 20).unwrap_or_default();
            // What cannot be read stays, and is counted whenever it is asked for.
            let Ok(findings) = serde_json::from_slice::<Vec<Finding>>(&json) else { continue };
            let file = file_of(findings.into_iter().map(Episode::from_worded).collect());
            self.0.execute("UPDATE episodes SET findings = ? WHERE rowid = ?", (file, row))?;
        }
        Ok(transaction.commit()?)
    }

    /// Returns whether the database is still empty.
    fn check(&self) -> Result<bool> {
        match self.number("PRAGMA user_version", [])? as i64 {
            0 if self.number("SELECT count(*) FROM sqlite_schema", [])? == 0 => return Ok(true),
            newer if newer > VERSION => return Err(Error::Newer(newer)),
            _ => {}
        }
        let sound = Database(Connection::open_in_memory()?);
        sound
            .0
            .execute_batch(concat!(include_str!("schema.sql"), include_str!("to_version_2.sql")))?;
        let (found, expected) = (self.definitions()?, sound.definitions()?);
        let is_foreign = |(name, sql): &(String, String)| {
            expected.iter().any(|it| it.0 == *name && it.1 != *sql)
                || sql.starts_with("CREATETRIGGER")
        };
        if found.iter().any(is_foreign)
            || !["spans", "profiles"].iter().all(|name| found.iter().any(|it| it.0 == *name))
        {
            return Err(Error::Damaged("its tables are not those of a kprof history".into()));
        }
        let verdict: String = self.0.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
        if verdict == "ok" { Ok(false) } else { Err(Error::Damaged(verdict.replace('\n', " "))) }
    }

    /// Each table's or index's name and statement, without comments and spaces.
    fn definitions(&self) -> Result<Vec<(String, String)>> {
        let bare = |sql: String| {
            sql.lines()
                .flat_map(|line| line.split("--").next().unwrap_or_default().split_whitespace())
                .collect()
        };
        let mut statement =
            self.0.prepare("SELECT name, sql FROM sqlite_schema WHERE sql NOT NULL")?;
        Ok(statement
            .query_map([], |row| Ok((row.get(0)?, bare(row.get(1)?))))?
            .collect::<rusqlite::Result<_>>()?)
    }

    /// The first column of the only row, where NULL is 0.
    pub(super) fn number(&self, sql: &str, values: impl Params) -> Result<u64> {
        let value: Option<i64> = self.0.prepare_cached(sql)?.query_row(values, |row| row.get(0))?;
        Ok(unsigned(value.unwrap_or(0)))
    }

    fn spans(&self, condition: &str, values: impl Params) -> Result<Vec<Span>> {
        let sql = format!("{SELECT_SPANS} WHERE {condition} ORDER BY recorded_ns, id");
        let mut statement = self.0.prepare_cached(&sql)?;
        Ok(statement.query_map(values, Span::from_row)?.collect::<rusqlite::Result<_>>()?)
    }

    /// The spans with no parent, which hold all of history once, in the order recorded.
    pub fn roots(&self) -> Result<Vec<Span>> {
        self.spans("parent IS NULL", [])
    }

    pub fn children(&self, span: &Span) -> Result<Vec<Span>> {
        self.spans("parent = ?", [span.id])
    }

    /// The finest span that ends after `recorded_ns`, and first does so.
    pub fn finest_after(&self, recorded_ns: u64) -> Result<Option<Span>> {
        let mut spans = self.roots()?;
        let mut finest = None;
        while let Some(span) = spans.into_iter().find(|span| span.recorded_ns > recorded_ns) {
            (finest, spans) = (Some(span), self.children(&span)?);
        }
        Ok(finest)
    }

    pub fn file(&self, span: &Span) -> Result<Option<Vec<u8>>> {
        let mut statement = self.0.prepare_cached("SELECT file FROM profiles WHERE span = ?")?;
        Ok(statement.query_row([span.id], |row| row.get(0)).optional()?)
    }

    pub fn recorded_ns(&self) -> Result<u64> {
        self.number("SELECT max(recorded_ns) FROM spans WHERE parent IS NULL", [])
    }

    pub fn insert(&mut self, span: &Span, file: &[u8], children: &[Span]) -> Result<()> {
        let transaction = self.0.transaction()?;
        let id = transaction
            .prepare_cached("INSERT INTO spans VALUES (NULL, NULL, ?, ?, ?, ?, ?)")?
            .insert(
                [
                    span.level as u64,
                    span.start_unix_ns,
                    span.end_unix_ns,
                    span.recorded_ns,
                    file.len() as u64,
                ]
                .map(signed),
            )?;
        transaction
            .prepare_cached("INSERT INTO profiles VALUES (?, ?)")?
            .execute(params![id, file])?;
        for child in children {
            transaction
                .prepare_cached("UPDATE spans SET parent = ? WHERE id = ?")?
                .execute([id, child.id])?;
        }
        Ok(transaction.commit()?)
    }

    fn delete(&self, condition: &str, values: impl Params) -> Result<bool> {
        let sql = format!("DELETE FROM spans WHERE {condition}");
        Ok(self.0.prepare_cached(&sql)?.execute(values)? > 0)
    }

    pub fn delete_before(&self, recorded_ns: u64) -> Result<bool> {
        self.delete("parent IS NULL AND recorded_ns <= ?", [signed(recorded_ns)])
    }

    /// Leaves the spans at `level` that ended by `recorded_ns` without their children.
    pub fn delete_detail_before(&self, level: usize, recorded_ns: u64) -> Result<bool> {
        let parents = "parent IN (SELECT id FROM spans WHERE level = ? AND recorded_ns <= ?)";
        self.delete(parents, [level as i64, signed(recorded_ns)])
    }

    /// Frees the oldest of whichever level takes the most room: its detail where a roll-up covers
    /// it, else the oldest history of all. The newest span stays.
    pub fn delete_least_needed(&self) -> Result<bool> {
        let largest = "SELECT level FROM spans GROUP BY level ORDER BY sum(bytes) DESC LIMIT 1";
        Ok(self.delete(
            &format!("parent = (SELECT min(parent) FROM spans WHERE level = ({largest}))"),
            [],
        )? || self.delete(
            "id = (SELECT id FROM spans WHERE parent IS NULL ORDER BY recorded_ns LIMIT 1)
                 AND (SELECT count(*) FROM spans WHERE parent IS NULL) > 1",
            [],
        )?)
    }

    pub fn file_bytes(&self) -> Result<u64> {
        Ok(self.number("PRAGMA page_count", [])? * self.number("PRAGMA page_size", [])?)
    }

    pub fn used_bytes(&self) -> Result<u64> {
        let free =
            self.number("PRAGMA freelist_count", [])? * self.number("PRAGMA page_size", [])?;
        Ok(self.file_bytes()?.saturating_sub(free))
    }

    pub fn release_free_pages(&self) -> Result<()> {
        Ok(self.0.pragma_query(None, "incremental_vacuum", |_| Ok(()))?)
    }

    /// It works from a file that has been deleted, too.
    pub fn copy_to(&self, directory: &Path) -> Result<()> {
        let partial = directory.join(format!("{FILE_NAME}.partial"));
        let _ = fs::remove_file(&partial);
        self.0.execute("VACUUM INTO CAST(? AS TEXT)", [partial.as_os_str().as_encoded_bytes()])?;
        // A log without its database would be replayed into the copy.
        ["-wal", "-shm"]
            .iter()
            .for_each(|suffix| _ = fs::remove_file(directory.join(format!("{FILE_NAME}{suffix}"))));
        fs::rename(partial, directory.join(FILE_NAME))
            .map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// Moves the log into the database, so that the one file holds everything.
    pub fn checkpoint(&self) -> Result<()> {
        Ok(self.0.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |_| Ok(()))?)
    }
}

/// Renames a closed database and its log to a name that is not in use, and returns that.
pub fn set_aside(directory: &Path) -> std::io::Result<PathBuf> {
    let named = |name: &str, suffix: &str| directory.join(format!("{name}{suffix}"));
    let mut names = (1u64..).map(|number| format!("{FILE_NAME}.damaged-{number}"));
    let aside = names.find(|name| !named(name, "").exists()).unwrap_or_default();
    // The log goes first: one left behind would be replayed into the next database.
    for suffix in ["-wal", "-shm", ""].into_iter().filter(|it| named(FILE_NAME, it).exists()) {
        fs::rename(named(FILE_NAME, suffix), named(&aside, suffix))?;
    }
    Ok(named(&aside, ""))
}

/// Empty where they are past a file's limits, which is then counted as unreadable.
pub fn file_of(episodes: Vec<Episode>) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = file::encode(&Profile { episodes: Some(episodes), ..Profile::default() }, &mut bytes);
    bytes
}
