// usage: spool.js store|scan DIRECTORY
import { closeSync, openSync, readdirSync, unlinkSync, writeSync } from "node:fs";

const [mode, directory] = process.argv.slice(2);

function store() {
  for (;;) {
    closeSync(openSync(`${directory}/upload`, "w"));
    unlinkSync(`${directory}/upload`);
  }
}

function scan() {
  for (;;) readdirSync(directory);
}

writeSync(1, "ready\n");
({ store, scan })[mode]();
