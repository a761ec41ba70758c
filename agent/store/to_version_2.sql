-- Version 2. The second release of version 1 had these tables too, with words in place of files.
CREATE TABLE IF NOT EXISTS episodes (
    -- The agent's run, and the episode's number in it.
    run INTEGER NOT NULL,
    serial INTEGER NOT NULL,
    start_unix_ns INTEGER NOT NULL,
    end_unix_ns INTEGER NOT NULL,
    severity INTEGER NOT NULL,
    -- As in spans, when it last changed.
    recorded_ns INTEGER NOT NULL,
    -- Each with a line feed before it and a slash after.
    cgroups TEXT NOT NULL,
    -- A profile file that holds nothing but the episode.
    findings BLOB NOT NULL,
    PRIMARY KEY (run, serial)
) STRICT;
CREATE INDEX IF NOT EXISTS episodes_by_time ON episodes (end_unix_ns, start_unix_ns, severity);
CREATE INDEX IF NOT EXISTS episodes_by_age ON episodes (recorded_ns);

CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT;

PRAGMA user_version = 2;
