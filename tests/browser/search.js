// Searches find what people paste.

import assert from "node:assert/strict";

import { workloadMatcher } from "../../ui/names.js";
import { matcher } from "../../ui/paths.js";

const id = "3f2adb91".repeat(8);
const cgroup = `/kubepods/burstable/pod0a1b2c3d-0db0-4e5f-8a9b-0c1d2e3f4a5b/${id}`;
const web = {
  name: "shop/web-0/app",
  cgroup,
  namespace: "shop",
  pod: "web-0",
  container: "app",
  container_id: id,
};
for (const typed of [
  `/sys/fs/cgroup${cgroup}/`,
  `/sys/fs/cgroup/cpu,cpuacct${cgroup}`,
  `0::${cgroup}`,
  `containerd://${id}`,
  "3f2a",
  "0a1b2c3d",
  " SHOP  web ",
])
  assert(workloadMatcher(typed)(web), typed);
for (const typed of ["db", "db91", "shop db"]) assert(!workloadMatcher(typed)(web), typed);

for (const typed of ["iterate_dir [k]", "iterate_dir_[k]", "^iter.*dir$"])
  assert(matcher(typed)({ name: "iterate_dir", kind: "kernel" }), typed);
assert(!matcher("read [k]")({ name: "read", kind: "user" }));
assert(matcher("operator(")({ name: "Less::operator()", kind: "user" }));
