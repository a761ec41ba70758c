// Prints what the browser view finds changed between each pair of profiles on standard input.

import { json } from "node:stream/consumers";

import {
  changedDenials,
  changedFindings,
  changedLines,
  pairedNames,
  stackScale,
} from "../../ui/changes.js";
import { count, duration, percent, printable } from "../../ui/format.js";
import { Profile } from "../../ui/profile.js";

const results = (await json(process.stdin)).map((pair) => {
  const profiles = pair.map((data) => new Profile(data, null));
  const [spans, names] = [profiles.map((profile) => profile.span()), pairedNames(...profiles)];
  const sides = spans.map((span, index) => ({
    span,
    names: names[index],
    keep: () => true,
    scale: spans[1].durationNs / span.durationNs,
  }));
  const findings = changedFindings(sides).map(({ change, summary }) => [change, summary]);
  const lost = profiles[0].blame.map((it) => it.lost + 1);
  const words = lost.map((it) => [
    duration(it),
    count(it),
    percent(1 / (1 + (it % 97) * 1.37)),
    printable(String.fromCharCode(it % 200)),
  ]);
  const [lines, denials] = [changedLines(sides), changedDenials(sides)];
  return { names, findings, lines, denials, words, scale: stackScale(sides, "cpu") };
});
console.log(JSON.stringify(results));
