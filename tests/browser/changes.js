// Prints what the browser view finds changed between each pair of profiles on standard input.

import { json } from "node:stream/consumers";

import { changedFindings, changedLines, pairedNames, stackScale } from "../../ui/changes.js";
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
  return { names, findings, lines: changedLines(sides), scale: stackScale(sides, "cpu") };
});
console.log(JSON.stringify(results));
