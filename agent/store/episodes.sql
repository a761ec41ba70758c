-- Beside version 1, whose readers pass over these tables. They can be made anew from the spans.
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
    -- A list of findings in JSON, packed with zstd.
    findings BLOB NOT NULL,
    PRIMARY KEY (run, serial)
) STRICT;
CREATE INDEX IF NOT EXISTS episodes_by_time ON episodes (end_unix_ns, start_unix_ns, severity);
CREATE INDEX IF NOT EXISTS episodes_by_age ON episodes (recorded_ns);

CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value INTEGER NOT NULL) STRICT;
