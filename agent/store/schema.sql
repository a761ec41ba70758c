-- Version 1. A stretch of history is a span: a window at level 0, or above it a roll-up of the
-- spans whose parent it is. A span has all of its children or none.
CREATE TABLE spans (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    parent INTEGER REFERENCES spans ON DELETE CASCADE,
    level INTEGER NOT NULL,
    start_unix_ns INTEGER NOT NULL,
    end_unix_ns INTEGER NOT NULL,
    -- All the time ever recorded, up to the span's end. It never steps, so it tells age.
    recorded_ns INTEGER NOT NULL,
    bytes INTEGER NOT NULL
) STRICT;
CREATE INDEX spans_by_parent ON spans (parent, level);

-- Apart from the spans, so that setting a parent does not write the profile again.
CREATE TABLE profiles (
    span INTEGER PRIMARY KEY REFERENCES spans ON DELETE CASCADE,
    file BLOB NOT NULL
) STRICT;

PRAGMA user_version = 1;
