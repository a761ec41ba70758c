// Reads what `agent/export/ui.rs` writes.

import { printable } from "./format.js";

/**
 * @typedef {object} Workload
 * @property {string} cgroup
 * @property {string} name
 * @property {string} kind
 * @property {string | null} namespace
 * @property {string | null} pod
 * @property {string | null} container
 * @property {string | null} container_id
 * @property {boolean} selected
 * @property {number | null} cpu_user_ns
 * @property {number | null} cpu_kernel_ns
 * @property {Record<string, number | null>} lost_ns
 * @property {Record<string, number | null>} counters
 * @property {number | null} branch_miss_rate
 * @property {number | null} ipc
 * @property {Record<string, Record<string, number> | undefined>} tallies
 * @property {{complete_stacks: number | null, named_frames: number | null, hints: string[]}} stack_quality
 */

/**
 * @typedef {object} Finding
 * @property {string} id
 * @property {string} severity
 * @property {string | null} culprit
 * @property {string[]} victims
 * @property {string} summary
 * @property {string[]} evidence
 * @property {string} fix
 * @property {string | null} resource
 * @property {string | null} table
 * @property {string} basis
 * @property {number | null} lost_ns
 * @property {number} start_unix_ns
 * @property {number} end_unix_ns
 * @property {number} worst_unix_ns
 * @property {number} occurrences
 * @property {boolean} began_earlier
 * @property {boolean} goes_on
 * @property {{workload: string, culprit: string | null, resource: string, basis: string, summary: string}[]} chain
 * @property {string | null} object
 * @property {string | null} via
 * @property {string | null} command
 * @property {string | null} undo
 * @property {string | null} placement
 * @property {string[]} parties As the text report has them.
 * @property {string | null} outcome What its command gives back, and what it costs.
 */

/**
 * @typedef {object} Report
 * @property {number} duration_ns
 * @property {{name: string, kernel: string, cpus: number}} host
 * @property {"calm" | "losses" | "gaps" | "partial" | "trouble"} outlook
 * @property {{cgroup: string, badly_hit: boolean}[]} sufferers
 * @property {{start_unix_ns: number, end_unix_ns: number, probe: string | null}[]} gaps
 * @property {Finding[]} findings
 * @property {Workload[]} workloads
 * @property {string[]} estimated_counters
 * @property {{name: string, mode: string, reason: string | null}[]} probes
 * @property {{start_unix_ns: number, end_unix_ns: number, probe: string}[]} rests
 * @property {Record<string, number>} dropped
 * @property {{cpu_ns: number, bpf_ns: number | null, memory_bytes: number}} cost
 */

/**
 * @typedef {object} Data
 * @property {Report} report
 * @property {string[]} headline
 * @property {[cgroup: string, cells: string[]][]} limits
 * @property {string[]} limit_headings
 * @property {Finding[]} episodes
 * @property {[parties: string[], outcome: string | null][]} words
 * @property {[victim: string, words: string][]} verdicts
 * @property {boolean} is_narrowed
 * @property {[running: number | null, ownIo: number | null][]} work
 * @property {number[]} denials
 * @property {import("./resources.js").Resource[]} resources
 * @property {[name: string, process: string][]} matches
 * @property {number | null} ns_per_sample
 * @property {[startMs: number, lengthMs: number][]} slices
 * @property {string[]} names
 * @property {number[]} frames
 * @property {number[]} stacks
 * @property {number[]} blame
 * @property {number[]} samples
 * @property {[slice: number, workload: number, p99Ns: number][]} responses
 */

/**
 * @typedef {object} Blame
 * @property {number} slice
 * @property {number} victim
 * @property {number} culprit
 * @property {string} resource
 * @property {string} detail
 * @property {boolean} inferred
 * @property {boolean} isExpected A wait that the workload would have on any host.
 * @property {number} lost
 * @property {number} events
 */

/**
 * Some of a profile's slices.
 * @typedef {{profile: Profile, has: boolean[], durationNs: number, isWhole: boolean}} Span
 */

/** A culprit or peer that is not known. */
export const NOBODY = -1;
export const SAMPLE = {
  slice: 0,
  view: 1,
  workload: 2,
  peer: 3,
  resource: 4,
  process: 5,
  stack: 6,
  value: 7,
  width: 8,
};
const FRAME_WIDTH = 6;
const BLAME_WIDTH = 8;
const DENIAL_WIDTH = 5;

export class Profile {
  /** @type {Blame[]} */
  blame = [];
  /** @type {{slice: number, victim: number, culprit: number, table: string, events: number}[]} */
  denials = [];
  /** @type {{starts: number[], sites: Int32Array} | undefined} */
  #stacks;
  #data;
  #labels;

  /**
   * @param {Data} data
   * @param {import("./symbols.js").Symbols} symbols
   */
  constructor(data, symbols) {
    this.#data = data;
    this.symbols = symbols;
    const worded = [...data.report.findings, ...data.episodes].map((it, at) => ({
      ...it,
      parties: data.words[at][0],
      outcome: data.words[at][1],
    }));
    this.episodes = worded.splice(data.report.findings.length);
    this.report = { ...data.report, findings: worded };
    this.headline = data.headline;
    this.verdicts = data.verdicts;
    this.limits = data.limits;
    this.limitHeadings = data.limit_headings;
    this.isNarrowed = data.is_narrowed;
    this.work = data.work;
    this.responses = data.responses;
    this.resources = data.resources;
    this.slices = data.slices;
    this.samples = data.samples;
    this.matches = data.matches;
    this.nsPerSample = data.ns_per_sample;
    this.names = data.names.map(printable);
    this.workloads = data.report.workloads.map((it) => ({ ...it, name: printable(it.name) }));
    this.#labels = labelsOf(this.workloads);
    this.ids = new Map(this.workloads.map((workload, id) => [workload.cgroup, id]));
    for (let at = 0; at < data.blame.length; at += BLAME_WIDTH) {
      const [slice, victim, culprit, resource, detail, flags, lost, events] = data.blame.slice(
        at,
        at + BLAME_WIDTH,
      );
      const text = { resource: this.names[resource], detail: this.names[detail] };
      this.blame.push({
        slice,
        victim,
        culprit: culprit - 1,
        ...text,
        inferred: Boolean(flags & 1),
        isExpected: Boolean(flags & 2),
        lost,
        events,
      });
    }
    for (let at = 0; at < data.denials.length; at += DENIAL_WIDTH) {
      const [slice, victim, culprit, table, events] = data.denials.slice(at, at + DENIAL_WIDTH);
      this.denials.push({ slice, victim, culprit: culprit - 1, table: this.names[table], events });
    }
  }

  /** Stack `n` is `sites[starts[n]..starts[n + 1]]`. The first screen needs none, so this is lazy. */
  get stacks() {
    if (this.#stacks) return this.#stacks;
    const { frames, stacks: packed } = this.#data;
    const firstSite = this.symbols.sites.length;
    for (let at = 0; at < frames.length; at += FRAME_WIDTH) {
      const [name, kind, module, file] = [0, 1, 2, 3].map(
        (field) => this.names[frames[at + field]],
      );
      this.symbols.addSite(name, kind, {
        module,
        file,
        line: frames[at + 4],
        inlined: Boolean(frames[at + 5] & 1),
        isOwn: Boolean(frames[at + 5] & 2),
      });
    }
    const starts = [0];
    for (let at = 0; at < packed.length; at += 2 + packed[at + 1]) {
      starts.push(starts[starts.length - 1] + packed[at] + packed[at + 1]);
    }
    const sites = new Int32Array(starts[starts.length - 1]);
    for (let at = 0, stack = 0; at < packed.length; at += 2 + packed[at + 1], stack++) {
      let end = starts[stack];
      for (let shared = 0; shared < packed[at]; shared++)
        sites[end++] = sites[starts[stack - 1] + shared];
      for (let own = 0; own < packed[at + 1]; own++)
        sites[end++] = firstSite + packed[at + 2 + own];
    }
    return (this.#stacks = { starts, sites });
  }

  /** The views that have samples. */
  views() {
    const views = new Set(/** @type {number[]} */ ([]));
    for (let at = SAMPLE.view; at < this.samples.length; at += SAMPLE.width)
      views.add(this.samples[at]);
    return [...views].map((name) => this.names[name]);
  }

  /** One that no other workload has. @param {number} id */
  nameOf(id) {
    return this.#labels[id] ?? "unknown";
  }

  /** A roll-up may have folded a workload that its episodes still name. @param {string} cgroup */
  nameAt(cgroup) {
    return this.#labels[this.ids.get(cgroup) ?? -1] ?? printable(cgroup);
  }

  /**
   * Whether any workload's loss on this resource is known.
   * @param {string} resource
   */
  measures(resource) {
    return this.workloads.some((workload) => typeof workload.lost_ns[resource] === "number");
  }

  /**
   * The slices whose middles lie in a range, or failing any, those that overlap it. With `outside`,
   * the rest.
   * @param {string} range `START-END` in Unix milliseconds; anything else is all time.
   * @returns {Span}
   */
  span(range = "", outside = false) {
    const [, from = 0, to = Infinity] = range.match(/^(\d+)-(\d+)$/)?.map(Number) ?? [];
    const inside = this.slices.map(
      ([start, length]) => start + length / 2 >= from && start + length / 2 <= to,
    );
    const overlapping = this.slices.map(([start, length]) => start < to && start + length > from);
    const has = (inside.includes(true) ? inside : overlapping).map((it) => it !== outside);
    const durationNs = this.slices.reduce(
      (sum, [, length], slice) => sum + (has[slice] ? length * 1e6 : 0),
      0,
    );
    return { profile: this, has, durationNs, isWhole: !has.includes(false) };
  }
}

/**
 * Namesakes get the first part of their paths in which they differ.
 * @param {{name: string, cgroup: string}[]} workloads
 */
export function labelsOf(workloads) {
  /** @type {Map<string, typeof workloads>} */
  const namesakes = new Map(workloads.map((it) => [it.name, []]));
  workloads.forEach((it) => namesakes.get(it.name)?.push(it));
  return workloads.map(({ name, cgroup }) => {
    const others = (namesakes.get(name) ?? []).filter((it) => it.cgroup !== cgroup);
    const parts = cgroup.split("/");
    const own = parts.find((part, at) => others.every((it) => it.cgroup.split("/")[at] !== part));
    return others.length ? `${name} (${printable(own ?? cgroup)})` : name;
  });
}

/**
 * The blame within a span, added up under a key, largest first. A sum counts as inferred when
 * most of its time is.
 * @param {Span} span
 * @param {(line: Blame) => string | number | false} keyOf False leaves a line out.
 * @param {boolean} withExpected Whether the waits that are no suffering count too.
 * @returns {Blame[]}
 */
export function ledger({ profile, has }, keyOf, withExpected = false) {
  /** @type {Map<string | number, Blame & {inferredNs: number}>} */
  const sums = new Map();
  for (const line of profile.blame) {
    const key = has[line.slice] && (withExpected || !line.isExpected) && keyOf(line);
    if (key === false) continue;
    const sum = sums.get(key) ?? { ...line, lost: 0, events: 0, inferredNs: 0 };
    sum.lost += line.lost;
    sum.events += line.events;
    sum.inferredNs += line.inferred ? line.lost : 0;
    sum.inferred = sum.inferredNs * 2 > sum.lost;
    sums.set(key, sum);
  }
  return [...sums.values()].filter((sum) => sum.lost > 0).sort((a, b) => b.lost - a.lost);
}

/**
 * The first and the last moment of a span, in Unix milliseconds.
 * @param {Span} span
 */
export function extent({ profile, has }) {
  const slices = profile.slices.filter((_, slice) => has[slice]);
  return [
    Math.min(...slices.map(([start]) => start)),
    Math.max(...slices.map(([start, length]) => start + length)),
  ];
}

/**
 * For each workload, how much of a total lies in the span: by its samples of a view, or else by time.
 * Only the one-file page needs it, as a server sends just the range.
 * @param {Span} span
 * @param {string} view
 */
export function shares({ profile, has, isWhole, durationNs }, view) {
  if (isWhole) return profile.workloads.map(() => 1);
  const { samples, names, workloads, report } = profile;
  const [kept, all] = [0, 1].map(() => workloads.map(() => 0));
  for (let at = 0; at < samples.length; at += SAMPLE.width) {
    if (names[samples[at + SAMPLE.view]] !== view) continue;
    const [id, value] = [samples[at + SAMPLE.workload], samples[at + SAMPLE.value]];
    all[id] += value;
    kept[id] += has[samples[at + SAMPLE.slice]] ? value : 0;
  }
  return all.map((total, id) => (total ? kept[id] / total : durationNs / report.duration_ns));
}

/**
 * @param {Span} span
 * @param {Finding[]} findings
 */
export function during(span, findings) {
  const [from, to] = extent(span);
  return findings.filter(
    (it) => span.isWhole || (it.start_unix_ns / 1e6 < to - 1 && it.end_unix_ns / 1e6 > from + 1),
  );
}

/** @param {Finding} finding */
export function isUrgent({ goes_on, severity }) {
  return goes_on && severity !== "info";
}

/**
 * What goes on comes first. A story may have no occurrence in a part of its time.
 * @param {Span} span
 */
export function findingsIn(span) {
  const all = span.isWhole ? span.profile.report.findings : during(span, span.profile.episodes);
  return all.toSorted((a, b) => Number(isUrgent(b)) - Number(isUrgent(a)));
}

/**
 * Why a span shows no loss.
 * @param {Span} span
 * @param {string} resource
 */
export function whyNoLoss({ profile, has }, resource) {
  if (!has.includes(true)) return "Nothing was recorded in this range.";
  const wanted = resource ? [resource] : profile.resources.map((it) => it.name);
  const on = resource ? ` on ${resource}` : "";
  return wanted.some((it) => profile.measures(it))
    ? `No time was lost${on} in this range.`
    : `Time lost${on} was not measured.`;
}
